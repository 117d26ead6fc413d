"""The `hookbench policy` commands."""

from argparse import Namespace

from hookbench.bootstrap import open_workbench
from hookbench.cli.output import print_result
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.hooks.policy import serialize_policy_document
from hookbench.engine.hooks.policy.lint import fix_policy, lint_policy
from hookbench.engine.journal.grants import drop_duplicate_grants


async def check_policy(args: Namespace) -> int:
    async with open_workbench(policy=args.policy) as workbench:
        if args.fix and lint_policy(policy := workbench.policy.load_policy()):
            workbench.policy.save_text(serialize_policy_document(fix_policy(policy)))
        policy = workbench.policy.load_policy()
    mode = "enforce" if policy.is_enforcing else "evaluate_only"
    warnings = lint_policy(policy)
    lines = [f"{policy.path} is valid (mode: {mode}).", *warnings]
    return print_result(args, {"path": str(policy.path), "mode": mode, "advice": warnings}, lines)


async def list_grants(args: Namespace) -> int:
    async with open_workbench() as workbench:
        grants = drop_duplicate_grants(workbench.journal.list_grants())
    lines = []
    for grant in grants:
        scope = "always" if grant.always else f"in {grant.conversation}"
        lines.append(
            f"{grant.id}  {scope}  {escape_invisible_characters(grant.format_description())}"
        )
    return print_result(args, [grant.to_json() for grant in grants], lines)


async def revoke_grant(args: Namespace) -> int:
    async with open_workbench() as workbench:
        workbench.journal.revoke_grant(args.grant)
    return print_result(args, {"revoked": args.grant})
