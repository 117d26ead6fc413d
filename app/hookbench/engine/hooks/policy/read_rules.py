"""The rules that apply to `files.read`, compiled to decide on many paths without a context each."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from agent_hooks import AgentContext

from hookbench.engine.hooks.context import get_host_metadata
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy.conditions import PathMatcher, match_arguments, search_pattern
from hookbench.engine.hooks.policy.paths import (
    PathNames,
    get_directory_prefix,
    get_relative_name,
    resolve_path,
)
from hookbench.engine.hooks.policy.rules import Rule, RulesConfig
from hookbench.engine.hooks.policy.sensitive_files import classify_secret_file


@dataclass(frozen=True, slots=True)
class _PathRule:
    """A rule whose conditions on anything but the file already match."""

    action: str
    matchers: Sequence[PathMatcher]
    content_pattern: str | None
    covers_descendants: bool
    """Whether a match on `directory/` implies a match on everything in that directory."""
    is_approved: bool
    """Whether it is an ask that the approval of the current call satisfies."""

    def matches_file(self, names: PathNames, text: str | None) -> bool:
        for matches in self.matchers:
            if not matches(names):
                return False
        pattern = self.content_pattern
        return pattern is None or (text is not None and search_pattern(pattern, text))


class ReadRules:
    """Agrees with `RulesConfig.intercept` and `SensitiveFileGuard` on which reads are allowed."""

    def __init__(
        self,
        policy: Policy,
        read_context: AgentContext,
        call_context: AgentContext,
        is_approved: bool,
    ) -> None:
        """`read_context` is that of a `files.read`, and `call_context` that of the current call."""
        self._read_context, self._call_context = read_context, call_context
        self._workspace = get_host_metadata(read_context)["workspace"]
        self._is_approved = is_approved
        configs = policy.get_binding_configs(RulesConfig)
        groups = [
            self._compile_rules(config, point)
            for config in configs
            for point in ("pre_tool_call", "post_tool_call")
        ]
        rules = [rule for group in groups for rule in group]
        self._denials = [rule for rule in rules if rule.action in ("deny", "rewrite")]
        self._ordered_groups = [
            [rule for rule in group if rule.action in ("allow", "ask")]
            for group in groups
            if any(rule.action == "ask" and not rule.is_approved for rule in group)
        ]
        self._allows = [rule for group in groups[::2] for rule in group if rule.action == "allow"]
        self._asks_about_secrets = policy.asks_about_sensitive_files
        self.resolved_directories = frozenset(
            resolve_path(os.path.expanduser(condition.under), self._workspace)  # noqa: PTH111
            for config in configs
            for rule in config.rules
            for condition in rule.args.get("path", ())
            if condition.under is not None
        )
        """The operands of `under`, which change if a symbolic link does."""
        self.has_content_rules = any(
            rule.content_pattern and rule.action != "allow" for rule in rules
        )

    def allows_file(self, names: PathNames, text: str | None = None) -> bool:
        """Without `text`, no rule on content matches."""
        try:
            for rule in self._denials:
                if rule.matches_file(names, text):
                    return False
            for group in self._ordered_groups:
                first = next((rule for rule in group if rule.matches_file(names, text)), None)
                if first and first.action == "ask" and not first.is_approved:
                    return False
            if self._asks_about_secrets and (secret := classify_secret_file(names)):
                return any(secret.is_named_by(rule.matchers) for rule in self._allows)
        except TimeoutError:  # It would deny a `files.read` too.
            return False
        return True

    def withholds_directory(self, names: PathNames) -> bool:
        """Return true only if no file at any depth in the directory can be allowed."""
        leading_asks = []
        for group in self._ordered_groups:
            for rule in group:
                if rule.action == "allow" or rule.is_approved:
                    break
                leading_asks.append(rule)
        contents = PathNames(*(f"{name}/\0" for name in names))
        return any(
            rule.covers_descendants and rule.matches_file(contents, None)
            for rule in (*self._denials, *leading_asks)
        )

    def _compile_rules(self, config: RulesConfig, point: str) -> list[_PathRule]:
        return [
            self._compile_rule(rule, point)
            for rule in config.rules
            if point in rule.at and self._is_relevant(rule, point)
        ]

    def _is_relevant(self, rule: Rule, point: str) -> bool:
        other_conditions = {name: value for name, value in rule.args.items() if name != "path"}
        is_allow_rule = rule.action == "allow"
        if (
            rule.action == "warn"
            or not rule.matches_tool_and_labels(self._read_context)
            or not match_arguments(
                other_conditions, self._read_context, is_allow_rule=is_allow_rule
            )
        ):
            return False
        if rule.action != "rewrite":
            return True
        if point == "pre_tool_call":  # Only a redirection to another path withholds a file.
            return "path" in rule.set or rule.replace is not None
        # A rewrite of every result also rewrites that of the current call.
        return bool(rule.args) or not rule.matches_tool_and_labels(self._call_context)

    def _compile_rule(self, rule: Rule, point: str) -> _PathRule:
        conditions = rule.args.get("path", [])
        matchers = [
            condition.compile_path(self._workspace, is_allow_rule=rule.action == "allow")
            for condition in conditions
        ]
        is_before_call = point == "pre_tool_call"
        if is_before_call and rule.text:
            matchers.append(self._compile_argument_pattern(rule.text, rule.action == "allow"))
        return _PathRule(
            rule.action,
            matchers,
            None if is_before_call else rule.text,
            not rule.text and all(condition.covers_descendants for condition in conditions),
            rule.action == "ask"
            and not (conditions or rule.text)
            and (self._is_approved or self._asks_about_result(rule, point)),
        )

    def _asks_about_result(self, rule: Rule, point: str) -> bool:
        """Return whether `rule` will request approval for the current call's result instead."""
        return point == "post_tool_call" and rule.matches_context(self._call_context)

    def _compile_argument_pattern(self, pattern: str, is_allow_rule: bool) -> PathMatcher:
        prefix = get_directory_prefix(self._workspace)
        combine = all if is_allow_rule else any
        return lambda names: combine(
            search_pattern(pattern, get_relative_name(name, prefix)) for name in set(names)
        )
