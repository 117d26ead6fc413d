"""A one-line summary of a rule's conditions."""

from hookbench.engine.hooks.policy.rules import Rule


def format_rule_conditions(rule: Rule) -> str:
    parts = [
        " or ".join(rule.tool),
        rule.effect and f"effect is {' or '.join(rule.effect)}",
        *(
            condition.format_description(name)
            for name, conditions in rule.args.items()
            for condition in conditions
        ),
        rule.text and f"text matches {rule.text}",
        rule.labels and f"label matches {' or '.join(rule.labels)}",
        rule.at != ["pre_tool_call"] and f"at {', '.join(rule.at)}",
    ]
    return ", ".join(str(part) for part in parts if part) or "every tool call"
