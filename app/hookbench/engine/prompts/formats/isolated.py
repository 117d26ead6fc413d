"""Templates that render in a worker process, under time and memory limits.

A small template that cannot loop, call or compute renders in this process, which is faster.
"""

import asyncio

from hookbench.engine.errors import PromptError, ToolError
from hookbench.engine.prompts.binding import bind_arguments, resolve_function
from hookbench.engine.prompts.formats.base import load_language
from hookbench.engine.prompts.formats.worker import RenderJob, run_job
from hookbench.engine.prompts.formats.worker_pool import WorkerExitedError, acquire_worker
from hookbench.engine.prompts.template import MAX_PROMPT_CHARACTERS, Piece, Trust
from hookbench.engine.tools.base import ToolContext
from hookbench.engine.utils.json_values import Json, JsonObject

TIMEOUT_SECONDS = 5.0
MAX_CALLS = 500
_MAX_IN_PROCESS_BRACES = 200
_MAX_IN_PROCESS_CHARACTERS = 1_000_000


class IsolatedTemplate:
    def __init__(self, language_name: str, source: str) -> None:
        self._language_name = language_name
        self._source = source
        self._brace_count = source.count("{")
        try:
            self._analysis = load_language(language_name).analyze_template(source)
        except RecursionError as error:  # The parsers are pure Python, so the limit applies.
            raise PromptError("The template is nested too deeply.") from error
        self.variables = self._analysis.variables
        self.calls = self._analysis.calls

    async def render(self, arguments: JsonObject, trust: Trust, scope: ToolContext) -> list[Piece]:
        values = {name: value for name, value in arguments.items() if value is not None}
        lowercased = {name.lower(): value for name, value in values.items()}
        for name in self.variables:
            if name.lower() in lowercased:
                values[name] = lowercased[name.lower()]
        job = RenderJob(
            language=self._language_name,
            source=self._source,
            values=values,
            trusted_names=[name for name in values if name.lower() in trust.variables],
            collection_names=[name for name in values if name in self._analysis.collections],
            trusts_results=trust.results,
            timeout_seconds=TIMEOUT_SECONDS,
            max_characters=MAX_PROMPT_CHARACTERS,
        )
        if self._can_render_in_process(values):
            status, *details = run_job(job, _reject_call)
        else:
            status, *details = await self._render_in_worker(job, scope, lowercased)
        if status == "failed":
            raise PromptError(*details)
        return [Piece(*piece) for piece in details[0]]

    def _can_render_in_process(self, values: JsonObject) -> bool:
        """Return whether the output stays small even if every tag prints all of `values`."""
        if not self._analysis.is_loop_free or self._brace_count > _MAX_IN_PROCESS_BRACES:
            return False
        values_length = sum(len(str(value)) for value in values.values())
        return self._brace_count * values_length <= _MAX_IN_PROCESS_CHARACTERS

    async def _render_in_worker(
        self, job: RenderJob, context: ToolContext, inherited: JsonObject
    ) -> Json:
        request: Json = job
        async with acquire_worker(makes_calls=bool(self.calls)) as worker:
            for _ in range(MAX_CALLS + 1):
                try:
                    response = await asyncio.to_thread(worker.send_request, request)
                except WorkerExitedError as error:
                    limits = f"more than {TIMEOUT_SECONDS:g} seconds, or too much memory"
                    raise PromptError(f"The template was stopped: it took {limits}.") from error
                if response[0] != "call":
                    return response
                request = await self._call_function(context, inherited, *response[1:])
            raise PromptError(f"The template makes more than {MAX_CALLS} calls.")

    async def _call_function(
        self,
        context: ToolContext,
        inherited: JsonObject,
        name: str,
        args: list[Json],
        named: JsonObject,
    ) -> Json:
        try:
            tool = resolve_function(context.find_tool, name)
            return await context.call_tool(tool, bind_arguments(tool, args, named, inherited))
        except ToolError as error:
            line = self._source.partition(name)[0].count("\n") + 1
            raise PromptError(str(error), line) from error


def _reject_call(name: str, *_: Json) -> Json:
    raise AssertionError(f"A template that renders in-process called {name}.")
