"""The `Template` protocol, and Semantic Kernel's own template syntax.

That syntax has three kinds of block: `{{$variable}}`, `{{'literal'}}` and `{{plugin.function}}`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from hookbench.engine.errors import PromptError, ToolError
from hookbench.engine.prompts.binding import bind_arguments, resolve_function
from hookbench.engine.tools.base import ToolContext
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

MAX_PROMPT_CHARACTERS = 20_000_000


class Piece(NamedTuple):
    """Part of a rendered prompt. Message XML in `text` is interpreted only if `markup` is true."""

    text: str
    markup: bool = True


@dataclass(frozen=True, slots=True)
class Trust:
    """The `allow_dangerously_set_content` flags of a config."""

    variables: frozenset[str] = frozenset()
    """The lowercase names of the inputs whose markup is interpreted."""
    results: bool = False
    """Whether markup in the results of calls is interpreted."""


class Template(Protocol):
    """A parsed template. Users implement this to add a `template_format`."""

    @property
    def variables(self) -> Sequence[str]:
        """The names of the variables that the template reads."""

    async def render(self, arguments: JsonObject, trust: Trust, scope: ToolContext) -> list[Piece]:
        """Render with `arguments`, calling functions through `scope`, or raise `PromptError`."""


def get_called_functions(template: Template) -> Sequence[str]:
    """Return the names of the functions that `template` calls: its optional attribute `calls`."""
    return getattr(template, "calls", ())


type TemplateFactory = Callable[[str], Template]
"""Parses a template's source, or raises `PromptError`."""


@dataclass(frozen=True, slots=True)
class Variable:
    name: str


type Operand = Variable | str


@dataclass(frozen=True, slots=True)
class FunctionCall:
    function: str
    positional: Operand | None
    named: dict[str, Operand]
    line: int

    def evaluate_arguments(self, values: JsonObject) -> tuple[list[Json], JsonObject]:
        def evaluate_operand(value: Operand) -> Json:
            return values.get(value.name.lower()) if isinstance(value, Variable) else value

        positional = [] if self.positional is None else [evaluate_operand(self.positional)]
        return positional, {name: evaluate_operand(value) for name, value in self.named.items()}


class BlockError(PromptError):
    """The `{{ }}` block at `span` has a syntax error."""

    def __init__(self, message: str, line: int, span: tuple[int, int]) -> None:
        super().__init__(message, line)
        self.span = span


QUOTED_STRING = r"""'(?:[^'\\]++|\\[\s\S])*+'|"(?:[^"\\]++|\\[\s\S])*+\""""
_BLOCK_TOKEN = re.compile(rf"""\{{(?=\{{)|\}}\}}|{QUOTED_STRING}|['"]""")
_OPERAND = rf"\$\w+|{QUOTED_STRING}"
_SINGLE_OPERAND = re.compile(_OPERAND, re.ASCII)
_FUNCTION_NAME = re.compile(r"\w+(?:\.\w+)?(?=\s|$)", re.ASCII)
ARGUMENT_PATTERN = re.compile(rf"\s+(?:(\w+)\s*=\s*)?({_OPERAND})(?=\s|$)", re.ASCII)


def iter_block_spans(source: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each non-blank `{{ }}` block.

    As in Semantic Kernel, a block starts at the last `{{` before its `}}`, and everything from
    an unterminated quote onwards is text.
    """
    position = 0
    while (start := source.find("{{", position)) >= 0:
        for token in _BLOCK_TOKEN.finditer(source, start):
            if token[0] == "{":
                start = token.start()
            elif token[0] == "}}":
                position = token.end()
                if source[start + 2 : position - 2].strip():
                    yield start, position
                break
            elif len(token[0]) == 1:
                return
        else:
            return


class KernelTemplate:
    def __init__(self, source: str) -> None:
        self.parts: list[Operand | FunctionCall] = []
        position = 0
        line = 1
        for start, end in iter_block_spans(source):
            line += source.count("\n", position, start)
            self.parts += (source[position:start], parse_block(source, (start, end), line))
            line += source.count("\n", start, end)
            position = end
        self.parts.append(source[position:])

    @property
    def calls(self) -> list[str]:
        return [part.function for part in self.parts if isinstance(part, FunctionCall)]

    @cached_property
    def variables(self) -> list[str]:
        operands = [
            *((part.positional, *part.named.values()) if isinstance(part, FunctionCall) else [part])
            for part in self.parts
        ]
        return list(dict.fromkeys(item.name for item in operands if isinstance(item, Variable)))

    async def render(self, arguments: JsonObject, trust: Trust, scope: ToolContext) -> list[Piece]:
        values = {name.lower(): value for name, value in arguments.items() if value is not None}
        variable_pieces = {
            name: Piece(as_text(values.get(name.lower(), "")), name.lower() in trust.variables)
            for name in self.variables
        }
        pieces = []
        for part in self.parts:
            if isinstance(part, str):
                pieces.append(Piece(part))
            elif isinstance(part, Variable):
                pieces.append(variable_pieces[part.name])
            else:
                result = await _call_function(part, values, scope)
                pieces.append(Piece(as_text(result), trust.results))
        return pieces


async def _call_function(call: FunctionCall, values: JsonObject, context: ToolContext) -> Json:
    try:
        tool = resolve_function(context.find_tool, call.function)
        args = bind_arguments(tool, *call.evaluate_arguments(values), values)
        return await context.call_tool(tool, args)
    except ToolError as error:
        message = str(error)
        if call.function.lower() in values:
            message += f" For the variable, write {{{{${call.function}}}}}."
        raise PromptError(message, call.line) from error


def parse_block(source: str, span: tuple[int, int], line: int = 1) -> Operand | FunctionCall:
    def build_error(reason: str) -> BlockError:
        excerpt = code if len(code) <= 60 else f"{code[:60]}…"
        return BlockError(f"{{{{{excerpt}}}}}: {reason}.", line, span)

    code = source[span[0] + 2 : span[1] - 2].strip()
    if _SINGLE_OPERAND.fullmatch(code):
        return _parse_operand(code)
    if code[0] == "$":
        raise build_error("expected a single variable name of A-Z, 0-9 and _")
    if code[0] in "'\"":
        raise build_error("expected a single string literal. For JSON, use single braces")
    if code[0] in "#/":
        raise build_error(
            'this is Handlebars, which needs "template_format": "handlebars" in the config'
        )
    if not (function := _FUNCTION_NAME.match(code)):
        raise build_error("expected $variable, 'text' or plugin.function")
    positional = None
    named = {}
    position = function.end()
    while position < len(code):
        if not (argument := ARGUMENT_PATTERN.match(code, position)):
            raise build_error(
                "an argument must be $variable, 'text', name=$variable or name='text'"
            )
        if argument[1]:
            named[argument[1].lower()] = _parse_operand(argument[2])
        elif position == function.end():
            positional = _parse_operand(argument[2])
        else:
            raise build_error("only the first argument may be positional")
        position = argument.end()
    return FunctionCall(function[0], positional, named, line)


def _parse_operand(token: str) -> Operand:
    return Variable(token[1:]) if token[0] == "$" else parse_string_literal(token)


def parse_string_literal(token: str) -> str:
    return re.sub(r"""\\([\\'"])""", r"\1", token[1:-1])
