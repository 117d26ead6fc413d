"""The entry point of the `hookbench` command."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
lazy import asyncio
lazy import logging

from hookbench.cli.arguments import Handler, build_parser
from hookbench.cli.output import (
    EXIT_FAILURE,
    EXIT_USAGE_ERROR,
    OutputError,
    get_result_stream,
    print_json,
    print_stderr,
)
from hookbench.cli.signals import install_interrupt_handlers
from hookbench.engine.errors import HookbenchError, UsageError
from hookbench.engine.utils.json_values import JsonObject
lazy from hookbench.ui.app import run_application

_TURN_COMMANDS = (["ask"], ["prompt", "run"])


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or open the window if there is none. Return the exit status."""
    _optimize_startup()
    try:
        return _run_and_report_errors(list(sys.argv[1:] if argv is None else argv))
    except OutputError as error:
        if not isinstance(error.__cause__, BrokenPipeError):  # That is normal, as with `| head`.
            print_stderr(f"hookbench: {error}")
        return EXIT_FAILURE


def _run_and_report_errors(arguments: list[str]) -> int:
    try:
        args = build_parser().parse_args(arguments)
        return _run_command(args.handler, args) if "handler" in args else _open_window()
    except HookbenchError as error:
        _report_failure(arguments, "error", str(error))
        return EXIT_USAGE_ERROR if isinstance(error, UsageError) else EXIT_FAILURE
    except KeyboardInterrupt:
        _report_failure(arguments, "cancelled", "Stopped.")
        return EXIT_FAILURE


def _optimize_startup() -> None:
    # Private API, declared in pyproject.toml. `import httpx` loads its own command line, and with
    # it click and rich, unless this import fails. If httpx renames the module, only time is lost.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Imports allocate many objects and no garbage, and nothing needs collecting at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _run_command(handler: Handler, args: argparse.Namespace) -> int:
    log_handler = logging.StreamHandler()
    log_handler.setFormatter(logging.Formatter("hookbench: %(message)s"))
    logging.getLogger("hookbench").addHandler(log_handler)
    get_result_stream()  # Reserve standard output before a user's Python tool can print to it.
    install_interrupt_handlers()
    return asyncio.run(handler(args))


def _open_window() -> int:
    gc.disable()  # `tune_interpreter` enables it again once the window is shown.
    try:
        run = run_application  # Resolving the lazy import loads Qt.
    except ImportError as error:
        raise HookbenchError(
            f"Qt cannot be loaded ({error}). docs/install.md lists the libraries that it needs."
        ) from error
    return run()


def _report_failure(arguments: list[str], outcome: str, error_message: str) -> None:
    """Print an error. This inspects the raw `arguments`, since parsing them may have failed."""
    print_stderr(f"hookbench: {error_message}")
    if "--json" in arguments:
        result: JsonObject = {"outcome": outcome, "error": error_message}
        if any(arguments[: len(command)] == command for command in _TURN_COMMANDS):
            result |= {"conversation": None, "text": "", "tool_calls": [], "records": []}
        print_json(result)
