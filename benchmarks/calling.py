"""Measures tool calling on the starter model. docs/calling.md has the results.

python -m benchmarks.calling bfcl DIRECTORY   correct calls, refusals, time and catalog size
python -m benchmarks.calling tasks            complete turns with the built-in tools

Both use the held-out split unless given --tuning. Tune only on the tuning split.
"""

import argparse
import asyncio
import json
import tempfile
from collections import defaultdict
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

import psutil

from hookbench.bootstrap import open_workbench
from hookbench.engine.agent.agent import Agent
from hookbench.engine.calling.catalogue import format_signature
from hookbench.engine.calling.modes import CallingModel
from hookbench.engine.evals.fitness.cases import read_cases
from hookbench.engine.evals.fitness.scoring import ModeScore
from hookbench.engine.evals.fitness.trials import MAX_REPLY_TOKENS, run_trial
from hookbench.engine.events import discard_event
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.messages import Message, ToolCall, generate_id
from hookbench.engine.models.base import Delta, Finish, Request
from hookbench.engine.models.registry.profiles import resolve_profile
from hookbench.engine.settings import ChatSetup
from hookbench.engine.utils.json_values import as_text

TASKS_PATH = Path(__file__).with_name("calling_tasks.json")


class ForcedJsonModel(CallingModel):
    """The baseline: tools listed as JSON Schema, and a call forced by a JSON Schema."""

    async def stream(self, request):
        calls = [
            {
                "type": "object",
                "properties": {"name": {"const": tool["name"]}, "arguments": tool["schema"]},
                "required": ["name", "arguments"],
            }
            for tool in request.tools
        ]
        instruction = "Call one of these tools. Reply in JSON with its name and arguments.\n"
        messages = [Message("system", instruction + json.dumps(request.tools)), *request.messages]
        forced_request = Request(messages, settings=request.settings, json_schema={"anyOf": calls})
        reply_text = ""
        async with aclosing(super().stream(forced_request)) as stream:
            async for part in stream:
                if isinstance(part, Delta):
                    reply_text += part.text
                elif isinstance(part, Finish):
                    with suppress(ValueError):
                        call = json.loads(reply_text)
                        tool_call = ToolCall(generate_id(), call["name"], call["arguments"])
                        part = replace(part, calls=[tool_call])
                    yield part


def load_split(directory, name, tuning):
    """Load the even cases for tuning, or else the odd ones whose question is not among those."""

    def load_cases(name):
        answers = directory / "possible_answer" / (file := f"BFCL_v4_{name}.json")
        return read_cases(directory / file, answers if answers.exists() else None)

    if tuning:
        return load_cases(name)[::2]
    tuning_cases = [*load_cases("simple_python")[::2], *load_cases("multiple")[::2]]
    tuning_questions = {case.messages[-1].content for case in tuning_cases}
    odd_cases = load_cases(name)[1::2]
    return [case for case in odd_cases if case.messages[-1].content not in tuning_questions]


def get_cpu_seconds():
    """Return the CPU time of this process and the embedded runtime."""
    current_process = psutil.Process()
    return sum(
        sum(process.cpu_times()[:2]) for process in (current_process, *current_process.children())
    )


async def run_bfcl(workbench, model, args):
    policy = Policy.load()
    for name in args.sets:
        expects_calls = "irrelevance" not in name
        max_tokens = MAX_REPLY_TOKENS if expects_calls else 8  # A refusal's text is not scored.
        models = {mode: CallingModel(model, mode) for mode in args.modes}
        if args.baseline and expects_calls:
            models["forced JSON"] = ForcedJsonModel(model)
        trials = defaultdict(list)
        cpu_seconds = defaultdict(list)
        for case in load_split(args.directory, name, args.tuning)[:: args.every]:
            for mode, calling_model in models.items():
                start = get_cpu_seconds()
                trials[mode].append(await run_trial(calling_model, case, policy, max_tokens))
                cpu_seconds[mode].append(get_cpu_seconds() - start)
        for mode in trials:
            print(f"{name}, {format_results(mode, trials[mode], cpu_seconds[mode])}", flush=True)
    await print_catalog_size(model, load_split(args.directory, "simple_python", args.tuning)[:50])


def format_results(mode, trials, cpu_seconds):
    score = ModeScore.from_trials(mode, trials)
    output_tokens = mean(trial.usage.completion_tokens for trial in trials if trial.usage)
    return (
        f"{mode}: valid {score.valid_calls}, correct {score.right_calls}, "
        f"refusals {score.right_refusals}, {score.failures} failed, "
        f"{output_tokens:.0f} output tokens, {score.seconds:.2f} s, "
        f"CPU {mean(cpu_seconds):.2f} s (median {median(cpu_seconds):.2f})"
    )


async def print_catalog_size(model, cases):
    tools = [case.tools[0] for case in cases]
    texts = ("", "\n".join(map(format_signature, tools)), json.dumps(tools))
    overhead, catalog, schema = [
        await count_prompt_tokens(model, f"Tools: {text}") for text in texts
    ]
    print(
        f"{len(tools)} tools: {catalog - overhead} tokens as a catalog, "
        f"{schema - overhead} as JSON Schema"
    )


async def count_prompt_tokens(model, text):
    request = Request([Message("user", text)], settings={"max_tokens": 1})
    return [part async for part in model.stream(request)][-1].usage.prompt_tokens


async def run_tasks(workbench, model, args):
    split = json.loads(TASKS_PATH.read_text())["tuning" if args.tuning else "held_out"]
    for kind, tasks in split.items():
        max_tokens = 20 if kind == "talk" else 100
        passed_count = 0
        for request, *steps in ([task] if kind == "talk" else task for task in tasks):
            result = await run_task(workbench, CallingModel(model, args.mode), request, max_tokens)
            is_correct = result.outcome == "completed" and matches_steps(steps, result.calls)
            passed_count += is_correct
            if args.verbose or not is_correct:
                calls = [(each.call.name, each.call.args) for each in result.calls]
                label = "ok" if is_correct else "WRONG"
                print(f"  {label} {request} {calls} {result.text[:150]!r}")
        print(f"{kind}: {passed_count}/{len(tasks)}", flush=True)


async def run_task(workbench, model, request, max_tokens):
    policy = Policy.load("trusted-workspace")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "notes.txt").write_text("Buy milk and eggs.")
        setup = ChatSetup(workspace=directory)
        catalog = await workbench.tool_registry.build_catalog(setup, policy)
        tools = catalog.enabled_tools
        async with Agent(model, tools, policy=policy, workspace=Path(directory)) as agent:
            return await agent.run(request, (), {"temperature": 0, "max_tokens": max_tokens})


def matches_steps(steps, results):
    """Return whether exactly the calls in `steps` ran. `$` stands for the previous result."""
    if len(steps) != len(results):
        return False
    previous_value = None
    for (name, expected_args), result in zip(steps, results, strict=True):
        actual = [normalize_value(result.call.args.get(key)) for key in expected_args]
        expected = [
            normalize_value(previous_value if value == "$" else value)
            for value in expected_args.values()
        ]
        is_commutative = name in ("math.add", "math.multiply")
        has_expected_args = actual == expected or (is_commutative and actual == expected[::-1])
        if not (result.call.name == name and result.status == "ok" and has_expected_args):
            return False
        previous_value = result.value
    return True


def normalize_value(value):
    return as_text(value).lower().removesuffix(".0")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--base-url", default="")
    parser.add_argument("--tuning", action="store_true")
    commands = parser.add_subparsers(required=True)
    cases = commands.add_parser("bfcl")
    cases.add_argument("directory", type=Path, help="bfcl_eval/data in the Gorilla repository")
    cases.add_argument("--sets", nargs="+", default=["simple_python", "multiple", "irrelevance"])
    cases.add_argument("--modes", nargs="+", default=["constrained"])
    cases.add_argument("--no-baseline", dest="baseline", action="store_false")
    cases.add_argument("--every", type=int, default=1, help="run every Nth case")
    cases.set_defaults(run=run_bfcl)
    turns = commands.add_parser("tasks")
    turns.add_argument("--mode", default="auto")
    turns.add_argument("--verbose", action="store_true")
    turns.set_defaults(run=run_tasks)
    args = parser.parse_args()
    profile = resolve_profile(args.model, [], args.base_url)
    async with open_workbench() as workbench, workbench.models.acquire_model(profile) as model:
        await model.prepare(discard_event)
        await args.run(workbench, model, args)


if __name__ == "__main__":
    asyncio.run(main())
