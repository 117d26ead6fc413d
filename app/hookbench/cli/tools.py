"""The `hookbench tools` commands."""

from argparse import Namespace

from hookbench.bootstrap import open_workbench
from hookbench.cli.output import print_result, print_stderr
from hookbench.cli.turns import open_cli_workbench, resolve_setup
from hookbench.engine.settings import ChatSetup
from hookbench.engine.utils.json_values import JsonObject


async def list_tools(args: Namespace) -> int:
    async with open_cli_workbench(args) as workbench:
        setup = await resolve_setup(args, workbench, ChatSetup())
        catalog = await workbench.tool_registry.build_catalog(setup, workbench.policy.load_policy())
    for warning in catalog.warnings:
        print_stderr(warning)
    rows: list[JsonObject] = [
        tool.definition
        | {"effect": tool.effect, "source": tool.source, "on": tool in catalog.enabled_tools}
        for tool in catalog.tools
    ]
    lines = [
        f"{'on ' if row['on'] else 'off'}  {row['name']:<36}  {row['effect']:<8}  "
        + " ".join(row["description"].split())[:70]
        for row in rows
    ]
    return print_result(args, {"tools": rows, "problems": catalog.warnings}, lines)


async def trust_file(args: Namespace) -> int:
    async with open_workbench() as workbench:
        names = [tool.name for tool in workbench.tool_registry.trust_file(args.file)]
    return print_result(args, {"tools": names}, names)


async def distrust_file(args: Namespace) -> int:
    async with open_workbench() as workbench:
        workbench.tool_registry.distrust_file(args.file)
    return print_result(args, {"distrusted": str(args.file)})
