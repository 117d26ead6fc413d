"""What a policy checks, and what one policy permits that another asked about or denied."""

from collections.abc import Iterator

from hookbench.engine.hooks.context import NAMESPACE
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.engine.hooks.policy.configs import is_code_binding
from hookbench.engine.hooks.policy.labels import LabelsConfig
from hookbench.engine.hooks.policy.redaction import RedactionConfig
from hookbench.engine.hooks.policy.rules import Rule, RulesConfig
from hookbench.engine.tools.base import Effect

UNCHECKED_CALLS_WARNING = (
    "Nothing checks tool calls, so writes, commands and network requests run without approval."
)
_ALLOW, _ASK, _DENY = range(3)
_STRICTNESS = frozendict(allow=_ALLOW, ask=_ASK, deny=_DENY)
_EFFECT_NAMES: frozendict[Effect, str] = frozendict(
    {
        "pure": "Calculations",
        "read": "File reads",
        "write": "File writes",
        "network": "Network requests",
        "command": "Commands",
        "external": "Python and MCP tools",
    }
)


def checks_tool_calls(policy: Policy) -> bool:
    """Return whether any binding can ask about or deny a call. Limits and labels do not count."""
    return (
        any(_get_strictness(policy, effect) for effect in _EFFECT_NAMES)
        or any(
            "pre_tool_call" in rule.at and not _is_general(rule)
            for rule in _list_rules(policy, "ask", "deny")
        )
        or any("pre_tool_call" in binding["at"] for binding in policy.get_code_bindings())
    )


def describe_relaxations(old: Policy, new: Policy) -> list[str]:
    """Return a sentence for each way in which `new` may permit more than `old`.

    Conditions are compared as written, so an edit that only rephrases one is reported too.
    """
    if not new.is_enforcing:
        mode_change = "Nothing is enforced: no step is denied, masked or needs approval."
        return [mode_change] if old.is_enforcing else []
    return [
        *_compare_effects(old, new),
        *_compare_restrictions(old, new),
        *_compare_allow_rules(old, new),
        *_compare_bindings(old, new),
        *_compare_settings(old, new),
    ]


def _get_strictness(policy: Policy, effect: Effect) -> int:
    """Return how a call with `effect` is decided if no rule is specific to it."""
    if "pre_tool_call" in policy.unbound_points:
        return _DENY
    metadata = {"tool": {"effect": effect}}
    context = {
        "interception_point": "pre_tool_call",
        "target": {},
        "tool_call": {"name": "", "args": {}},
        "extensions": {NAMESPACE: metadata},
    }
    configs = policy.get_binding_configs(RulesConfig, "pre_tool_call")
    verdicts = (config.intercept(dict(context)) for config in configs)
    denies = [verdict for verdict in verdicts if not verdict.decision.permits]
    return max((_ASK if deny.is_liftable else _DENY for deny in denies), default=_ALLOW)


def _list_rules(policy: Policy, *actions: str) -> list[Rule]:
    configs = policy.get_binding_configs(RulesConfig)
    return [rule for config in configs for rule in config.rules if rule.action in actions]


def _is_general(rule: Rule) -> bool:
    """Return whether `_get_strictness` accounts for all of `rule`."""
    is_specific = rule.args or rule.text or rule.labels or rule.tool not in ([], ["*"])
    return rule.at == ["pre_tool_call"] and not is_specific


def _get_behavior(rule: Rule) -> object:
    return rule.model_dump(exclude={"id", "message", "prefix_safe"})


def _compare_effects(old: Policy, new: Policy) -> Iterator[str]:
    for effect, name in _EFFECT_NAMES.items():
        if (strictness := _get_strictness(new, effect)) < _get_strictness(old, effect):
            if strictness == _ASK:
                yield f"{name} can be approved, and are no longer denied."
            elif "pre_tool_call" not in old.unbound_points or effect not in ("pure", "read"):
                yield f"{name} run without approval."


def _compare_restrictions(old: Policy, new: Policy) -> Iterator[str]:
    new_behaviors = [_get_behavior(rule) for rule in _list_rules(new, "ask", "deny", "rewrite")]
    for rule in _list_rules(old, "ask", "deny", "rewrite"):
        if _get_behavior(rule) in new_behaviors:
            continue
        if rule.action != "rewrite":
            is_implied = rule.at == ["pre_tool_call"] and all(
                _get_strictness(new, effect) >= _STRICTNESS[rule.action]
                for effect in rule.effect or _EFFECT_NAMES
            )
            is_now_deny = _get_behavior(rule.model_copy(update={"action": "deny"})) in new_behaviors
            is_overridden = bool(_list_rules(new, "allow"))
            if _is_general(rule) or is_now_deny or (is_implied and not is_overridden):
                continue
        yield f"The {rule.action} rule “{rule.id}” is removed or changed."


def _compare_allow_rules(old: Policy, new: Policy) -> Iterator[str]:
    """Report each allow rule that is new, or now precedes an ask rule that preceded it."""
    old_rules = list(_iter_allow_rules(old))
    for rule, _, later_asks in _iter_allow_rules(new):
        is_unchanged = any(
            _get_behavior(old_rule) == _get_behavior(rule)
            and not any(ask in earlier_asks for ask in later_asks)
            for old_rule, earlier_asks, _ in old_rules
        )
        is_reported = _is_general(rule) and any(_compare_effects(old, new))
        if not (is_unchanged or is_reported):
            yield f"Calls that match the rule “{rule.id}” run without approval."


def _iter_allow_rules(policy: Policy) -> Iterator[tuple[Rule, list[object], list[object]]]:
    """Yield each allow rule, with the ask rules before and after it in its binding."""
    for config in policy.get_binding_configs(RulesConfig):
        for index, rule in enumerate(config.rules):
            if rule.action == "allow":
                earlier_asks, later_asks = (
                    [_get_behavior(other) for other in rules if other.action == "ask"]
                    for rules in (config.rules[:index], config.rules[index:])
                )
                yield rule, earlier_asks, later_asks


def _compare_bindings(old: Policy, new: Policy) -> Iterator[str]:
    for binding in old.document["bindings"]:
        if is_code_binding(binding) and binding not in new.document["bindings"]:
            yield f"The interceptor “{binding['id']}” is removed or changed."
    for kind, name in (("secrets", "Secrets are"), ("personal_data", "Personal data is")):
        old_points, new_points = (
            {
                point
                for point in POINTS[1:-1]
                for config in policy.get_binding_configs(RedactionConfig, point)
                if getattr(config, kind)
            }
            for policy in (old, new)
        )
        if points := sorted(old_points - new_points):
            yield f"{name} no longer masked at {', '.join(points)}."
    old_labels, new_labels = (policy.get_binding_configs(LabelsConfig) for policy in (old, new))
    if old_labels and not new_labels:
        yield "Content from the web or an MCP server no longer suspends remembered approvals."


def _compare_settings(old: Policy, new: Policy) -> Iterator[str]:
    before, after = old.extension.sandbox, new.extension.sandbox
    changes = {
        "Secret files are read, and hidden files written, without their own approval.": (
            old.asks_about_sensitive_files and not new.asks_about_sensitive_files
        ),
        "An approval can override a deny.": (
            new.can_override_hard_deny and not old.can_override_hard_deny
        ),
        "Commands run outside the sandbox.": before.enabled and not after.enabled,
        "Every command can use the network.": after.network and not before.network,
    }
    yield from (description for description, is_changed in changes.items() if is_changed)
