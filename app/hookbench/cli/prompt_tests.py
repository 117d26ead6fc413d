"""The `hookbench prompt test` command."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from hookbench.cli.output import (
    EXIT_BLOCKED,
    EXIT_FAILURE,
    EXIT_SUCCESS,
    EXIT_USAGE_ERROR,
    print_result,
    print_stderr,
    print_stdout,
)
from hookbench.cli.reporter import TurnReporter
from hookbench.cli.signals import install_stop_handlers
from hookbench.cli.turns import open_cli_workbench, resolve_setup
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.errors import HookbenchError, UsageError
from hookbench.engine.evals.prompt_tests.cases import MAX_REPEATS
from hookbench.engine.evals.prompt_tests.junit import build_junit_report
from hookbench.engine.evals.prompt_tests.results import CaseResult, count_statuses, format_summary
from hookbench.engine.evals.prompt_tests.runner import PromptTestPlan, PromptTestRunner
from hookbench.engine.evals.prompt_tests.suites import Suite, find_suites
from hookbench.engine.events import Event, NoteAdded, Progress
from hookbench.engine.prompts.case_paths import TESTS_FILENAME
from hookbench.engine.settings import ChatSetup
from hookbench.engine.utils.files import write_bytes
from hookbench.engine.workbench import Workbench

_MAX_REPLY_LENGTH = 400
_MAX_FAILURE_COUNT = 10


async def run_prompt_tests(args: Namespace) -> int:
    suites, diagnostics = find_suites(args.directory)
    if not (diagnostics or any(suite.cases for suite in suites)):
        raise HookbenchError(
            f"{args.directory} has no tests. Add a {TESTS_FILENAME} to a function's directory."
        )
    for diagnostic in diagnostics:
        print_stderr(str(diagnostic))
    results = await _run_cases(args, _select_suites(args, suites))
    if args.junit:
        write_bytes(args.junit, build_junit_report(results, diagnostics))
    document = {
        "results": [result.to_json() for result in results],
        "summary": count_statuses(results),
        "problems": [asdict(diagnostic) for diagnostic in diagnostics],
    }
    summary = [format_summary(results)] if results else []
    statuses: set[str] = {result.status for result in results}
    if diagnostics:
        summary.append(f"{len(diagnostics)} could not be read")
        statuses.add("error")
    print_result(args, document, [", ".join(summary)])
    return _get_exit_code(args, statuses)


def _select_suites(args: Namespace, suites: Sequence[Suite]) -> list[Suite]:
    if args.repeat is not None and not 1 <= args.repeat <= MAX_REPEATS:
        raise UsageError(f"--repeat must be from 1 to {MAX_REPEATS:,}, got {args.repeat}.")
    selected = []
    for suite in suites:
        cases = [
            replace(case, repeat=args.repeat or case.repeat)
            for case in suite.cases
            if (args.case or "").casefold() in f"{suite.function.full_name}: {case.name}".casefold()
        ]
        if cases:
            selected.append(replace(suite, cases=cases))
    if args.case and suites and not selected:
        raise UsageError(f"--case {args.case!r} matches no case name.")
    return selected


async def _run_cases(args: Namespace, suites: Sequence[Suite]) -> list[CaseResult]:
    reporter = TurnReporter(stream_reply=False)
    print_line = print_stderr if args.json else print_stdout
    reported_notes: set[NoteAdded] = set()

    def on_event(event: Event) -> None:
        if isinstance(event, Progress):
            reporter.handle_event(event, None)
        elif isinstance(event, NoteAdded) and event not in reported_notes:
            reported_notes.add(event)
            reporter.handle_event(event, None)

    def on_result(_: int, result: CaseResult) -> None:
        if result.is_finished and result.status != "cancelled":
            reporter.report_outcome(TurnResult("completed"))
            print_line("\n".join(_format_result(result)))

    async with open_cli_workbench(args) as workbench:
        runner = PromptTestRunner(
            workbench, await _build_plan(args, workbench, suites), on_result, on_event
        )
        install_stop_handlers(runner.stop)
        return await runner.run()


async def _build_plan(
    args: Namespace, workbench: Workbench, suites: Sequence[Suite]
) -> PromptTestPlan:
    setup = await resolve_setup(args, workbench, ChatSetup())
    primary_model = setup.model or workbench.settings.read().model

    def with_model(name: str) -> ChatSetup:
        """Return the setup for `name`. --base-url applies to models of the --model kind."""
        is_same_kind = name.partition(":")[0] == primary_model.partition(":")[0]
        base_url = setup.base_url if is_same_kind else ""
        return setup.model_copy(update={"model": name, "base_url": base_url})

    if args.no_model:
        if args.model or args.compare or args.judge:
            raise UsageError("--no-model cannot be combined with --model, --compare or --judge.")
        return PromptTestPlan(suites, setup=setup, jobs=args.jobs)
    models = [with_model(name) for name in (primary_model, *args.compare) if name]
    return PromptTestPlan(
        suites, models, with_model(args.judge) if args.judge else None, setup, args.jobs
    )


def _format_result(result: CaseResult) -> Iterator[str]:
    model = f" [{result.model}]" if result.model else ""
    rate = f" ({result.pass_count} of {result.run_count} runs)" if result.run_count > 1 else ""
    status_label = result.status if result.status == "passed" else result.status.upper()
    name = _collapse_whitespace(f"{result.function.full_name}: {result.case.name}")
    yield f"{status_label:<8}{name}{model}{rate}"
    details = result.warnings
    if result.status != "passed":
        failures = result.failures
        details += failures[:_MAX_FAILURE_COUNT]
        if len(failures) > _MAX_FAILURE_COUNT:
            details.append(f"and {len(failures) - _MAX_FAILURE_COUNT} more, which --json lists")
        failed_attempt = next(attempt for attempt in result.attempts if attempt.status != "passed")
        details += failed_attempt.notes
        if reply := failed_attempt.reply:
            ellipsis = "…" if len(reply) > _MAX_REPLY_LENGTH else ""
            details.append(f"reply: {reply[:_MAX_REPLY_LENGTH]}{ellipsis}")
    yield from (f"{'':<8}{_collapse_whitespace(detail)}" for detail in details)


def _collapse_whitespace(text: str) -> str:
    """Join `text` into one line, so that a reply cannot imitate a result line."""
    return " ".join(text.split())


def _get_exit_code(args: Namespace, statuses: set[str]) -> int:
    lacks_model = "skipped" in statuses and not args.no_model
    if lacks_model:
        print_stderr(
            "Some cases need a model. Name one with --model, or skip them with --no-model."
        )
    if statuses & {"failed", "error", "cancelled"}:
        return EXIT_FAILURE
    if "blocked" in statuses:
        return EXIT_BLOCKED
    return EXIT_USAGE_ERROR if lacks_model else EXIT_SUCCESS
