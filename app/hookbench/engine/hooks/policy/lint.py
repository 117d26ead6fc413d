"""Warnings about settings that a valid policy omits, and their automatic fix."""

import copy

from hookbench.engine.hooks.policy import RESOLVER_NAME, RUN_ALL_PROFILE, Policy
from hookbench.engine.hooks.policy.binding import POINTS, generate_unique_id
from hookbench.engine.hooks.policy.coverage import UNCHECKED_CALLS_WARNING, checks_tool_calls
from hookbench.engine.hooks.policy.rules import RulesConfig
from hookbench.engine.utils.json_values import JsonObject

_RECOMMENDED_SETTINGS = (
    (
        ("approval", "resolver", RESOLVER_NAME),
        "approval.resolver is not set, so every step that needs approval is denied.",
    ),
    (
        ("timeouts", "approval_resolver_ms", None),
        "timeouts.approval_resolver_ms is not set, so approvals time out after 5 seconds.",
    ),
    (
        ("composition", "profile", RUN_ALL_PROFILE),
        "composition.profile is not set, so later bindings are skipped after an approval.",
    ),
)


def lint_policy(policy: Policy) -> list[str]:
    configuration = policy.document.get("configuration", {})
    warnings = [
        warning
        for (group, key, _), warning in _RECOMMENDED_SETTINGS
        if key not in configuration.get(group, {})
    ]
    if policy.unbound_points:
        points = ", ".join(policy.unbound_points)
        warnings.append(f"There is no binding at {points}, so those steps are denied.")
    if not checks_tool_calls(policy):
        warnings.append(UNCHECKED_CALLS_WARNING)
    return warnings


def fix_policy(policy: Policy) -> JsonObject:
    """Return a copy of the policy's document with every `lint_policy` warning fixed."""
    document = copy.deepcopy(policy.document)
    configuration = document.setdefault("configuration", {})
    composition = configuration.get("composition", {})
    # Only first_deny accepts `on_approval`, and with `stop` it would make a deny approvable.
    if "profile" not in composition and composition.pop("on_approval", None) == "resume":
        composition.update(profile="sequential/first_deny", on_approval="resume")
    for (group, key, value), _ in _RECOMMENDED_SETTINGS:
        configuration.setdefault(group, {}).setdefault(key, value)
    points = [
        point
        for point in POINTS
        if point in policy.unbound_points
        or (point == "pre_tool_call" and not checks_tool_calls(policy))
    ]
    if points:
        existing_ids = {binding["id"] for binding in document["bindings"]}
        binding_id = generate_unique_id(
            "other-points" if "rules" in existing_ids else "rules", existing_ids
        )
        document["bindings"].append({"id": binding_id, "kind": RulesConfig.kind, "at": points})
    return document
