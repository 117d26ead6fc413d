"""The `fitness` command: a tool-calling benchmark."""

from argparse import Namespace
from dataclasses import asdict

from hookbench.cli.output import print_result, print_stderr
from hookbench.cli.reporter import TurnReporter
from hookbench.cli.turns import open_cli_workbench, resolve_setup
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.chat import get_profile
from hookbench.engine.errors import HookbenchError, UsageError
from hookbench.engine.evals.fitness.cases import BUNDLED_CASES_PATH, read_cases
from hookbench.engine.evals.fitness.comparison import (
    FitnessReport,
    measure_fitness,
    save_calling_mode,
)
from hookbench.engine.evals.fitness.scoring import ModeScore, Trial
from hookbench.engine.events import Event
from hookbench.engine.settings import ChatSetup
from hookbench.engine.utils.json_values import JsonObject

_HEADINGS = ("Mode", "Valid calls", "Right calls", "Right refusals", "Tokens", "Seconds")


async def run_fitness(args: Namespace) -> int:
    if args.answers and not args.cases:
        raise UsageError(f"--answers {args.answers} requires --cases.")
    cases = read_cases(args.cases or BUNDLED_CASES_PATH, args.answers)
    compare = args.compare or args.save or not (args.cases or args.calling)
    reporter = TurnReporter(stream_reply=False)

    async def show_progress(event: Event) -> None:
        reporter.handle_event(event, None)

    async with open_cli_workbench(args) as workbench:
        profile = get_profile(workbench, await resolve_setup(args, workbench, ChatSetup()))
        report = await measure_fitness(
            workbench, profile, cases, compare=compare, sink=show_progress
        )
        reporter.report_outcome(TurnResult("completed"))
        _print_failures(report)
        if args.save:
            if not report.best_mode:
                raise HookbenchError("No mode made a correct call, so none was saved.")
            save_calling_mode(workbench, profile, report.best_mode)
            print_stderr(f"{profile.name} now uses {report.best_mode} calling.")
    return print_result(args, _serialize_report(report), _format_table(report))


def _print_failures(report: FitnessReport) -> None:
    for mode, trials in report.trials.items():
        if failed := [trial for trial in trials if trial.error_message]:
            first = failed[0]
            print_stderr(
                f"{mode}: no reply in {len(failed)} of {len(trials)} cases. "
                f"First error, in {first.case.id}: {first.error_message}"
            )


def _serialize_report(report: FitnessReport) -> JsonObject:
    scores = {score.mode: asdict(score) for score in report.scores}
    return {
        "cases": [_serialize_trial(trial) for trial in report.trials[report.current_mode]],
        "summary": scores[report.current_mode],
        "modes": list(scores.values()),
        "best": report.best_mode,
    }


def _serialize_trial(trial: Trial) -> JsonObject:
    calls = [
        {"name": call.name, "args": call.args, "valid": valid}
        for call, valid in zip(trial.calls, trial.call_validity, strict=True)
    ]
    error = {"error": trial.error_message} if trial.error_message else {}
    return {"id": trial.case.id, "calls": calls, "right": trial.is_correct} | error


def _format_table(report: FitnessReport) -> list[str]:
    rows = [_HEADINGS, *map(_format_row, report.scores)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    return (
        [*lines, f"Best: {report.best_mode}"]
        if report.best_mode and len(report.trials) > 1
        else lines
    )


def _format_row(score: ModeScore) -> tuple[str, ...]:
    ratios = (score.valid_calls, score.right_calls, score.right_refusals)
    tokens = f"{score.tokens:,.0f}" if score.tokens else "-"
    return (score.mode, *map(str, ratios), tokens, f"{score.seconds:.2f}")
