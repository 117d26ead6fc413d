"""`hookbench.rules`: match a step, then allow, warn, ask, deny or rewrite."""

from collections import Counter
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal, Self, override

from agent_hooks import AgentContext, Decision, Transform, Verdict
from agent_hooks import Warning as VerdictWarning
from pydantic import BeforeValidator, Field, JsonValue, model_validator
lazy import regex

from hookbench.engine.hooks.context import get_host_metadata, get_tool_name
from hookbench.engine.hooks.policy.binding import (
    TEXT_POINTS,
    TOOL_POINTS,
    BindingConfig,
    Point,
    extract_texts,
    map_texts,
)
from hookbench.engine.hooks.policy.conditions import (
    PATTERN_TIMEOUT_SECONDS,
    Condition,
    Pattern,
    match_arguments,
    search_pattern,
)
from hookbench.engine.tools.base import READ_ONLY_EFFECTS, Effect
from hookbench.engine.utils.json_values import Json
from hookbench.engine.utils.masking import Masker
from hookbench.engine.utils.validation import StrictModel

type RuleAction = Literal["allow", "warn", "ask", "deny", "rewrite"]
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
# A single condition is validated before it is wrapped, so that an error's pointer has no index.
_OneOrMoreConditions = BeforeValidator(
    lambda value: value if isinstance(value, list) else [Condition.model_validate(value)]
)


class Rule(StrictModel):
    """An action, and the conditions that must all match for it to apply."""

    id: str = Field(pattern=r"^[\w.-]{1,64}$")
    action: RuleAction
    message: str = ""
    at: Annotated[list[Point], _OneOrMore, Field(min_length=1)] = ["pre_tool_call"]
    tool: Annotated[list[str], _OneOrMore] = []
    effect: Annotated[list[Effect], _OneOrMore] = []
    args: dict[str, Annotated[list[Condition], Field(min_length=1), _OneOrMoreConditions]] = {}
    text: Pattern | None = None
    labels: Annotated[list[str], _OneOrMore] = []
    replace: str | None = None
    set: dict[str, JsonValue] = {}
    prefix_safe: bool = False

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        at = frozenset(self.at)
        rewrites = self.replace is not None or bool(self.set)
        violations = {
            "tool, effect and args apply only at pre_tool_call and post_tool_call": (
                (self.tool or self.effect or self.args) and not at <= TOOL_POINTS
            ),
            "action rewrite requires replace or set": self.action == "rewrite" and not rewrites,
            f"replace and set require action rewrite, got {self.action!r}": (
                self.action != "rewrite" and rewrites
            ),
            "replace requires a text pattern": self.replace is not None and not self.text,
            "set applies only at pre_tool_call": self.set and at != {"pre_tool_call"},
            "action rewrite is not supported at agent_startup or agent_shutdown": (
                rewrites and at & {"agent_startup", "agent_shutdown"}
            ),
            "action ask is not supported at agent_shutdown": (
                self.action == "ask" and "agent_shutdown" in at
            ),
            f"prefix_safe cannot be combined with action {self.action}": (
                self.prefix_safe and self.action in ("ask", "rewrite")
            ),
            "prefix_safe requires post_model_call, where partial output is evaluated": (
                self.prefix_safe and "post_model_call" not in at
            ),
        }
        for message, is_violated in violations.items():
            if is_violated:
                raise ValueError(message)
        return self

    @model_validator(mode="after")
    def _validate_replacement(self) -> Self:
        if self.replace is not None:
            try:  # A replacement is parsed only on a match, which the empty alternative forces.
                regex.sub(f"|{self.text}", self.replace, "")
            except (regex.error, IndexError) as error:
                raise ValueError(
                    f"replace {self.replace!r} is invalid for the pattern {self.text!r}: {error}"
                ) from error
        return self

    @property
    def reason(self) -> str:
        return f"rule:{self.id}"

    def matches_context(self, context: AgentContext) -> bool:
        return (
            context["interception_point"] in self.at
            and self.matches_tool_and_labels(context)
            and match_arguments(self.args, context, is_allow_rule=self.action == "allow")
            and (
                not self.text
                or any(search_pattern(self.text, text) for text in extract_texts(context))
            )
        )

    def matches_tool_and_labels(self, context: AgentContext) -> bool:
        metadata = get_host_metadata(context)
        name = get_tool_name(context).lower()
        labels = metadata.get("source_labels", ())
        return (
            (not self.tool or any(fnmatchcase(name, glob.lower()) for glob in self.tool))
            and (not self.effect or metadata.get("tool", {}).get("effect") in self.effect)
            and (
                not self.labels
                or any(fnmatchcase(label, glob) for label in labels for glob in self.labels)
            )
        )

    def rewrite_target(self, context: AgentContext) -> Json:
        """Return the context's target with `replace` and `set` applied."""
        target = context["target"]
        pattern, replacement = self.text, self.replace
        if pattern and replacement is not None:
            target = map_texts(
                context,
                lambda text: regex.sub(pattern, replacement, text, timeout=PATTERN_TIMEOUT_SECONDS),
            )
        return target | self.set if self.set else target


class RulesConfig(BindingConfig):
    """Deny overrides; otherwise the first matching allow or ask rule wins."""

    kind: ClassVar[str] = "hookbench.rules"

    rules: list[Rule] = []
    unmatched: Literal["allow", "ask", "deny"] = "ask"
    """The action for a call with side effects that no allow, ask or deny rule matches."""

    @model_validator(mode="after")
    def _validate_unique_ids(self) -> Self:
        ids = Counter(rule.id for rule in self.rules)
        if duplicates := [name for name, count in ids.items() if count > 1]:
            raise ValueError(f"duplicate rule id {duplicates[0]!r}")
        return self

    @override
    def create_interceptor(self, masker: Masker) -> Self:
        return self

    @override
    def get_required_points(self) -> set[Point]:
        return {*rule.at for rule in self.rules}

    @override
    def get_buffering_points(self) -> frozenset[Point]:
        buffering_rules = (
            rule for rule in self.rules if rule.action != "allow" and not rule.prefix_safe
        )
        return TEXT_POINTS.intersection(point for rule in buffering_rules for point in rule.at)

    def intercept(self, context: AgentContext, /) -> Verdict:
        matched = [rule for rule in self.rules if rule.matches_context(context)]
        warnings = tuple(
            VerdictWarning(rule.reason, rule.message) for rule in matched if rule.action == "warn"
        )
        original = context["target"]
        rewrite_rule = None
        for rule in matched:
            if rule.action == "rewrite":
                context["target"] = rule.rewrite_target(context)
                rewrite_rule = rule
        changed = context["target"] != original
        denials = [rule for rule in matched if rule.action == "deny"]
        if changed:  # Evaluate the rewritten target too, since that is what runs.
            if context["interception_point"] == "pre_tool_call":
                context["tool_call"]["args"] = context["target"]
            matched = [rule for rule in self.rules if rule.matches_context(context)]
            denials += (rule for rule in matched if rule.action == "deny")

        action, reason, message = self._select_action(context, denials, matched)
        if action == "deny":
            return Verdict(Decision.DENY, reason, message, warnings)
        if action == "ask":
            # A verdict cannot both ask and transform, so the approval carries the rewrite.
            approval = {"target": context["target"]} if changed else {}
            return Verdict(Decision.DENY, reason, message, warnings, approval)
        if changed and rewrite_rule:
            transform = Transform("$target", context["target"])
            message = rewrite_rule.message or None
            return Verdict(
                Decision.TRANSFORM, rewrite_rule.reason, message, warnings, None, transform
            )
        return Verdict(Decision.ALLOW, reason, message, warnings)

    def _select_action(
        self, context: AgentContext, denials: list[Rule], matched: list[Rule]
    ) -> tuple[RuleAction, str | None, str | None]:
        for rule in denials or matched:
            if rule.action in ("deny", "ask", "allow"):
                return rule.action, rule.reason, rule.message or None
        effect = get_host_metadata(context).get("tool", {}).get("effect")
        if context["interception_point"] == "pre_tool_call" and effect not in READ_ONLY_EFFECTS:
            return self.unmatched, "unmatched", "The tool has side effects and no rule matches."
        return "allow", None, None
