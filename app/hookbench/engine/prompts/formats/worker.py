"""The worker process that renders templates. Exceeding a limit terminates only this process.

The protocol is JSON Lines on standard input and output. The parent sends a `RenderJob`. The
worker sends any number of `["call", name, args, named]`, each answered with the call's result,
and then either `["done", pieces]` or `["failed", message, line]`.
"""

import faulthandler
import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

from hookbench.engine.errors import PromptError
from hookbench.engine.prompts.formats import taint
from hookbench.engine.prompts.formats.base import FunctionCaller, load_language
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, JsonObject, is_value_too_deep

if sys.platform == "linux":
    import resource

MAX_MEMORY_BYTES = 1 << 30


class RenderJob(TypedDict):
    language: str
    source: str
    values: JsonObject
    trusted_names: list[str]
    collection_names: list[str]
    """The values to parse as JSON, because the template iterates over them or reads a member."""
    trusts_results: bool
    timeout_seconds: float
    max_characters: int


def run_job(job: RenderJob, call: FunctionCaller) -> Json:
    """Render `job`, and return the final message of the protocol."""
    values = job["values"]
    try:
        values |= {name: taint.trust_value(values[name]) for name in job["trusted_names"]}
        values |= {name: taint.parse_collection(values[name]) for name in job["collection_names"]}
        output = load_language(job["language"]).render_template(job["source"], values, call)
        pieces = [(text, is_markup) for text, is_markup in taint.split_output(output) if text]
    except PromptError as error:
        return ["failed", taint.strip_delimiters(str(error))[:500], error.line]
    except MemoryError:
        message = f"The template needs more than {MAX_MEMORY_BYTES >> 30} GiB of memory."
    except RecursionError:
        message = "The template is nested too deeply. Check for a recursive macro or partial."
    else:
        if sum(len(text) for text, _ in pieces) <= job["max_characters"]:
            return ["done", pieces]
        message = f"The prompt is longer than {job['max_characters']:,} characters."
    return ["failed", message, None]


class _TimedJob:
    """Runs a job under its timeout, which is paused while the parent handles a call."""

    def __init__(self, job: RenderJob) -> None:
        self._job = job
        self._deadline = 0.0

    def run(self) -> Json:
        load_language(self._job["language"])  # Import time does not count towards the timeout.
        self._start_timeout(self._job["timeout_seconds"])
        try:
            return run_job(self._job, self._call_function)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _call_function(self, name: str, args: Sequence[Json], named: JsonObject) -> Json:
        if any(map(is_value_too_deep, (*args, *named.values()))):
            reason = f"is nested more than {MAX_JSON_DEPTH} levels deep"
            raise PromptError(f"An argument of {name} {reason}.")
        request = json.dumps(["call", name, args, named], default=lambda value: str(value) or None)
        faulthandler.cancel_dump_traceback_later()
        remaining_seconds = max(self._deadline - time.monotonic(), 0.001)
        print(request, flush=True)
        result = json.loads(input())
        self._start_timeout(remaining_seconds)
        return taint.trust_value(result) if self._job["trusts_results"] else result

    def _start_timeout(self, seconds: float) -> None:
        """Start faulthandler's watchdog, which fires even while the template holds the GIL."""
        self._deadline = time.monotonic() + seconds
        faulthandler.dump_traceback_later(seconds, exit=True)


def main() -> None:
    if sys.platform == "linux":
        with suppress(ValueError):  # The hard limit is lower already.
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for line in sys.stdin:
        print(json.dumps(_TimedJob(json.loads(line)).run()), flush=True)


if __name__ == "__main__":
    main()
