"""A loaded prompt function, which can be rendered, run as a turn or offered as a tool."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from hookbench.engine.errors import PromptError, ToolError
from hookbench.engine.invocation import Invocation
from hookbench.engine.messages import Message
from hookbench.engine.prompts.chat_markup import RenderedPrompt, parse_messages
from hookbench.engine.prompts.config import InputVariable, PromptConfig, build_sampling_settings
from hookbench.engine.prompts.diagnostics import RenderError
from hookbench.engine.prompts.function_choice import FUNCTION_CHOICE_KEY, FunctionChoice
from hookbench.engine.prompts.template import Template, Trust
from hookbench.engine.tools.base import Tool, ToolContext, find_tool, to_tool_result
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.utils.json_values import (
    MAX_JSON_DEPTH,
    Json,
    JsonObject,
    as_text,
    is_value_too_deep,
)

_rendering_paths = ContextVar[tuple[Path, ...]]("rendering_paths", default=())
"""The template files of the renders that enclose the current call, outermost first."""


@dataclass(frozen=True)
class PromptFunction:
    plugin: str
    name: str
    path: Path
    """The file that contains the template."""
    config: PromptConfig
    template: Template
    digest: str = ""
    """A hash of the function's files, so that an edit changes the tool's fingerprint."""

    @property
    def full_name(self) -> str:
        return f"{self.plugin}.{self.name}"

    @cached_property
    def inputs(self) -> list[InputVariable]:
        """The declared inputs, followed by the other variables that the template uses."""
        inputs = {variable.name.lower(): variable for variable in self.config.inputs}
        for name in self.template.variables:
            inputs.setdefault(name.lower(), InputVariable(name))
        return list(inputs.values())

    async def render(self, arguments: JsonObject, context: ToolContext) -> RenderedPrompt:
        """Render the template to messages, making its calls through `context`.

        Raise `RenderError` on failure. In a recursive call, only the outermost render of a file
        adds the location, so that the message names the file once.
        """
        outer_paths = _rendering_paths.get()
        try:
            with _rendering_paths.set((*outer_paths, self.path)):
                prompt = await self._render_template(arguments, context)
        except PromptError as error:
            if self.path in outer_paths:
                raise
            raise RenderError(self.path, str(error), error.line) from error
        system_prompt = self.config.get_settings(context.model_name).get("chat_system_prompt")
        if system_prompt and all(message.role != "system" for message in prompt.messages):
            return replace(prompt, messages=[Message("system", system_prompt), *prompt.messages])
        return prompt

    async def _render_template(self, arguments: JsonObject, context: ToolContext) -> RenderedPrompt:
        for name, value in arguments.items():
            if not isinstance(value, str) and is_value_too_deep(value):
                raise PromptError(f'"{name}" is nested more than {MAX_JSON_DEPTH} levels deep.')
        trusted_names = (v.name.lower() for v in self.config.inputs if v.trusted)
        trust = Trust(frozenset(trusted_names), self.config.trusts_results)
        pieces = await self.template.render(self._apply_defaults(arguments), trust, context)
        return parse_messages(pieces)

    def _apply_defaults(self, arguments: JsonObject) -> JsonObject:
        values = dict(arguments)
        argument_names = {name.lower(): name for name in arguments}
        for variable in self.config.inputs:
            name = argument_names.get(variable.name.lower(), variable.name)
            values[name] = variable.coerce_value(values.get(name, variable.default))
        return values

    def invocation(self, arguments: JsonObject) -> Invocation:
        """Return a call of this function with `arguments`, for `Agent.run` or `Chat.send`."""
        return Invocation(self.full_name, arguments, self._build_request, self.select_tools)

    async def _build_request(
        self, arguments: JsonObject, context: ToolContext
    ) -> tuple[list[Message], JsonObject]:
        """Return the messages and the sampling settings of the model request."""
        prompt = await self.render(arguments, context)
        notices = [Message("notice", prompt.warning)] if prompt.warning else []
        settings = self.config.get_settings(context.model_name)
        return [*notices, *prompt.messages], build_sampling_settings(settings)

    def select_tools(self, context: ToolContext) -> list[Tool]:
        """Return the tools that this function's model may call."""
        settings = self.config.get_settings(context.model_name)
        choice = FunctionChoice.from_setting(settings.get(FUNCTION_CHOICE_KEY))
        return choice.select_tools(context, self.full_name)

    def as_tool(self) -> Tool:
        async def run_function(args: JsonObject, context: ToolContext) -> Json:
            messages, settings = await self._build_request(args, context)
            return await context.call_model(messages, settings, self.select_tools(context))

        schema = {
            "type": "object",
            "properties": {variable.name: variable.schema for variable in self.inputs},
            "required": [variable.name for variable in self.inputs if variable.needs_value],
        }
        return Tool(
            self.full_name,
            self.config.description,
            schema,
            "read",
            run_function,
            source="prompt",
            revision=self.digest,
        )


@dataclass(frozen=True, slots=True)
class PreviewContext:
    """A `ToolContext` that runs only pure tools. Any other call returns a placeholder."""

    tools: Sequence[Tool]
    model_name: str = ""
    skipped_calls: list[str] = field(default_factory=list)
    enabled_tools: Sequence[Tool] = ()
    environment: CallEnvironment = field(default_factory=CallEnvironment)

    def find_tool(self, name: str) -> Tool:
        return find_tool(self.tools, name)

    async def call_tool(self, tool: Tool, args: JsonObject) -> Json:
        tool.validate_arguments(args)
        if tool.effect != "pure":
            self.skipped_calls.append(tool.name)
            return f"[result of {tool.name}]"
        result = to_tool_result(await tool.run(args, self))
        if result.is_error:
            raise ToolError(as_text(result.value))
        return result.value

    async def call_model(
        self, messages: Sequence[Message], settings: JsonObject, tools: Sequence[Tool] = ()
    ) -> str:
        raise PromptError("A preview cannot call a model.")
