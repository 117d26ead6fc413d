"""Conversion of a Python function to a `Tool`, using its type hints and docstring."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast, get_args, override

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from hookbench.engine.errors import UsageError
from hookbench.engine.tools.base import Effect, Tool, ToolContext, ToolResult
from hookbench.engine.tools.docstrings import move_parameter_descriptions
from hookbench.engine.utils.json_values import Json, JsonObject, to_json_safe
from hookbench.engine.utils.threads import run_in_daemon_thread

_EFFECTS = get_args(Effect.__value__)


class _UntitledSchemaGenerator(GenerateJsonSchema):
    """Omits titles, which cost tokens and only repeat the parameter names."""

    @override
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def function_tool(
    function: Callable[..., Any], name: str | None = None, effect: Effect = "external"
) -> Tool:
    """Create a tool from a user's function.

    Args:
        function: A function or method. Its type hints become the schema, and its docstring the
            description. It runs in a thread unless it is async or `effect` is `pure`.
        name: The name that the model calls. The default is the function's name.
        effect: What the function can do. The default policy asks before an `external` call.

    Raises:
        UsageError: An argument is invalid, or the function's signature has no JSON Schema.
    """
    return move_parameter_descriptions(wrap_function(function, name, effect, source="python"))


def check_tool_options(name: str | None, effect: Effect) -> None:
    """Raise `UsageError` if `name` or `effect` is invalid."""
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise UsageError(f"name must be a non-empty string, got {name!r}.")
    if effect not in _EFFECTS:
        raise UsageError(f"effect must be one of {', '.join(_EFFECTS)}; got {effect!r}.")


def wrap_function(
    function: Callable[..., Any],
    name: str | None,
    effect: Effect,
    *,
    source: str = "builtin",
    pass_environment: bool = False,
) -> Tool:
    """Create a tool whose description is the whole docstring of `function`.

    With `pass_environment`, the first parameter receives the call's `CallEnvironment`, and is not
    part of the schema.
    """
    check_tool_options(name, effect)
    if not (
        inspect.isfunction(function) or inspect.ismethod(function) or isinstance(function, partial)
    ):
        raise UsageError(f"function must be a Python function or method, got {function!r}.")
    name = name or getattr(function, "__name__", "")
    if name in ("", "<lambda>"):
        raise UsageError(f"name is required for {function!r}, which has no name of its own.")
    schema, validator = _inspect_signature(function, name, pass_environment)
    runs_inline = effect == "pure" or inspect.iscoroutinefunction(function)

    async def run_tool(args: JsonObject, context: ToolContext) -> ToolResult | Json:
        call = validator.validate_python(args)
        if pass_environment:
            call = partial(call, context.environment)
        output = call() if runs_inline else await run_in_daemon_thread(call)
        if inspect.isawaitable(output):
            output = await output
        if isinstance(output, ToolResult):
            return replace(output, value=_to_json(output.value), metadata=_to_json(output.metadata))
        return _to_json(output)

    docstring = inspect.getdoc(function.func if isinstance(function, partial) else function)
    return Tool(name, docstring or "", schema, effect, run_tool, source)


def _inspect_signature(
    function: Callable[..., Any], name: str, skip_first_parameter: bool
) -> tuple[JsonObject, pydantic_core.SchemaValidator]:
    """Return the JSON Schema of `function`'s arguments, and a validator that binds them to it."""
    exposed = partial(function, None) if skip_first_parameter else function
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(cast(Any, exposed))
        schema = to_json_safe(adapter.json_schema(schema_generator=_UntitledSchemaGenerator))
    except Exception as error:  # Pydantic rejects type hints with several exception types.
        reason = _describe_unsupported_parameter(exposed) or str(error).splitlines()[0]
        raise UsageError(f"{name} cannot be a tool: {reason}") from error
    if schema.get("type") != "object":
        reason = _describe_unsupported_parameter(exposed)
        raise UsageError(f"{name} cannot be a tool: {reason}")
    # Pydantic's own validator calls the function from Rust, which can abort the process if it exits
    # during the call. This one returns the call as a `partial`, to be made from Python.
    core_schema = _replace_function(adapter.core_schema, partial(partial, function))
    return schema, pydantic_core.SchemaValidator(core_schema)


def _replace_function(core_schema: Any, function: Callable[..., Any]) -> Any:
    if core_schema["type"] == "definitions":
        return core_schema | {"schema": _replace_function(core_schema["schema"], function)}
    return core_schema | {"function": function}


def _describe_unsupported_parameter(function: Callable[..., Any]) -> str:
    """Describe the first parameter that a JSON object cannot supply, or return ""."""
    try:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
    except Exception as error:  # A type hint is an arbitrary expression.
        return f"its type hints cannot be evaluated: {error}"
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            return f"parameter {parameter.name!r} must accept a keyword argument"
        if parameter.annotation is not parameter.empty:
            try:
                pydantic.TypeAdapter(parameter.annotation).json_schema()
            except Exception:
                type_name = inspect.formatannotation(parameter.annotation)
                return f"the type of parameter {parameter.name!r}, {type_name}, has no JSON Schema"
    return ""


def _to_json(value: object) -> Json:
    return to_json_safe(pydantic_core.to_jsonable_python(value, fallback=str))
