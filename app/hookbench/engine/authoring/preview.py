"""Renders a function without calling a model or any tool that has side effects."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hookbench.engine.messages import Message
from hookbench.engine.prompts.config import DEFAULT_FORMAT
from hookbench.engine.prompts.function import PreviewContext, PromptFunction
from hookbench.engine.prompts.single_file import SINGLE_FILE_SUFFIXES
from hookbench.engine.prompts.template import get_called_functions
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.base import Tool
from hookbench.engine.workbench import Workbench


@dataclass(frozen=True, slots=True)
class PromptPreview:
    messages: Sequence[Message]
    warning: str
    skipped_calls: list[str]
    """The distinct names of the functions whose results were replaced with placeholders."""


async def render_preview(
    workbench: Workbench, function: PromptFunction, values: Mapping[str, str], setup: ChatSetup
) -> PromptPreview:
    """Return the messages that `function` would send for the input `values`."""
    context = PreviewContext(await _load_tools(workbench, function, setup), setup.model)
    rendered = await function.render(dict(values), context)
    skipped_calls = list(dict.fromkeys(context.skipped_calls))
    return PromptPreview(rendered.messages, rendered.warning, skipped_calls)


async def _load_tools(
    workbench: Workbench, function: PromptFunction, setup: ChatSetup
) -> Sequence[Tool]:
    """Return the tools that the template can call. A template without calls skips the slow load."""
    is_default_format = function.config.template_format == DEFAULT_FORMAT
    if is_default_format and not get_called_functions(function.template):
        return ()
    is_single_file = function.path.suffix.lower() in SINGLE_FILE_SUFFIXES
    plugin_directory = function.path.parent if is_single_file else function.path.parents[1]
    catalog = await workbench.tool_registry.build_catalog(
        setup, workbench.policy.load_policy(), plugin_directory, start_servers=False
    )
    return await asyncio.to_thread(lambda: catalog.tools)
