"""The Handlebars template language. The function `Plugin.Function` is `Plugin-Function`."""

import json
import math
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial, reduce
from typing import Any

from dotpromptz_handlebars import (
    Block,
    HelperFn,
    HelperOptions,
    Mustache,
    Node,
    Partial,
    PartialBlock,
    Text,
)
from dotpromptz_handlebars._render import compile_template, render_program

from hookbench.engine.errors import PromptError
from hookbench.engine.prompts.formats import helpers
from hookbench.engine.prompts.formats.base import MAX_RANGE, FunctionCaller, TemplateAnalysis
from hookbench.engine.prompts.formats.taint import (
    TrustedString,
    parse_collection,
    prepare_output,
    wrap_markup,
)
from hookbench.engine.prompts.template import QUOTED_STRING
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

_BUILT_IN_BLOCKS = ("if", "unless", "each", "with")
_LOOP_FREE_BLOCKS = ("if", "unless", "message")
_PATH = re.compile(r"(@root[./]|(?:\.\./)*)(?:this[./]|\./)?([^\W\d][\w-]*)([./].+)?")
_KEYWORDS = ("this", "true", "false", "null", "undefined")
_LENGTH = re.compile(rf"{QUOTED_STRING}|(?<![^\s(=])([\w@./-]+)\.length(?![^\s)])")
_CHAINED_ELSE = re.compile(r"\{\{~?\s*+else +(?!if |unless )(\w[\w-]*)")
"""The library would parse such a chained block as a plain `else`."""
_BLOCK_TAG = re.compile(r"\{\{~?\s*([#^/])")


def _parse_number(value: Json) -> float:
    """Parse `value` as an integer if possible, to keep its precision, or else as a float."""
    with suppress(ValueError):
        return int(str(value))
    with suppress(ValueError):
        return float(str(value))
    raise ValueError(f"{as_text(value)[:40]!r} is not a number")


def _make_numeric_helper(operation: Callable[[float, float], Json]) -> Callable[..., Json]:
    return lambda *values: reduce(operation, map(_parse_number, values))


def _build_range(*bounds: Json) -> list[int]:
    if len(numbers := range(*(math.trunc(_parse_number(bound)) for bound in bounds))) > MAX_RANGE:
        raise ValueError(f"a range may contain at most {MAX_RANGE:,} numbers")
    return list(numbers)


def _get_item(collection: Json, key: Json) -> Json:
    if isinstance(collection := parse_collection(collection), list):
        collection = {str(index): item for index, item in enumerate(collection)}
    return collection.get(str(key)) if isinstance(collection, dict) else None


_FUNCTIONS = helpers.COMMON_HELPERS | helpers.add_camel_case_aliases(
    {
        "range": _build_range,
        "lookup": _get_item,
        "json": json.JSONEncoder(ensure_ascii=False).encode,
        "concat": lambda *values: "".join(as_text(v) for v in values if v is not None),
        "or": lambda *values: any(values),
        "equals": lambda left, right: left == right or as_text(left) == as_text(right),
        "add": _make_numeric_helper(operator.add),
        "subtract": _make_numeric_helper(operator.sub),
        "less_than": _make_numeric_helper(operator.lt),
        "greater_than": _make_numeric_helper(operator.gt),
        "less_than_or_equal": _make_numeric_helper(operator.le),
        "greater_than_or_equal": _make_numeric_helper(operator.ge),
    }
)


def _apply_helper(function: Callable[..., Json], args: list[Json], options: HelperOptions) -> Json:
    """Call `function`. In block form, its result is a condition: `{{#equals a b}}…{{/equals}}`."""
    result = function(*args, **options.hash)
    return (options.fn() if result else options.inverse()) if options.is_block else result


def _set_variable(args: list[Json], options: HelperOptions) -> str:
    pair = [*args, *(options.hash[key] for key in ("name", "value") if key in options.hash)]
    if len(pair) != 2:
        raise ValueError(f"set takes a name and a value, got {len(pair)} arguments")
    options.data["root"][pair[0]] = pair[1]
    return ""


def _format_message(args: list[Json], options: HelperOptions) -> str:
    if "role" in options.hash:
        return helpers.format_message_element(
            as_text(prepare_output(options.hash["role"])), options.fn()
        )
    return helpers.format_message(args[0] if args else options.context)


def _format_output(args: list[Json], _: HelperOptions) -> Json:
    return as_text(value) if isinstance(value := prepare_output(args[0]), dict) else value


def _get_length(args: list[Json], _: HelperOptions) -> Json:
    if isinstance(value := args[0], dict):
        return value.get("length")
    return len(value) if isinstance(value, list | str) else None


def _get_loop_items(args: list[Json], _: HelperOptions) -> Json:
    """Wrap a string in a list, since the library would silently skip it in `#each`."""
    return [args[0]] if args[0] and isinstance(args[0], str) else args[0]


_HELPERS: dict[str, HelperFn] = {
    name: partial(_apply_helper, run) for name, run in _FUNCTIONS.items()
} | {
    "set": _set_variable,
    "get": lambda args, options: options.data["root"].get(args[0]),
    "raw": lambda _, options: options.fn(),
    **dict.fromkeys(("message", "message_to_prompt", "messageToPrompt"), _format_message),
    "_output": _format_output,
    "_items": _get_loop_items,
    "_length": _get_length,
    "_trust": lambda args, _: TrustedString(args[0]),
}
_WITHOUT_ARGUMENTS = re.compile(r"double_?(open|close)|message_?to_?prompt|\w+-[\w-]+", re.I)


def analyze_template(source: str) -> TemplateAnalysis:
    if chained := _CHAINED_ELSE.search(source):
        message = f'Only if and unless can follow "else". Start a block with #{chained[1]}.'
        raise PromptError(message, source.count("\n", 0, chained.start()) + 1)
    analyzer = _Analyzer()
    try:
        analyzer.visit_nodes(compile_template(source), 0, frozenset())
    except (ValueError, IndexError) as error:
        reason = "a tag has no name" if isinstance(error, IndexError) else error
        raise PromptError(f"Handlebars: {reason}.", _find_error_line(source, str(error))) from error
    return analyzer.analysis


def render_template(source: str, values: JsonObject, call: FunctionCaller) -> str:
    def call_function(name: str, args: list[Json], options: HelperOptions) -> Json:
        if not args and isinstance(options.context, dict) and name in options.context:
            return options.context[name]  # A field whose name contains a hyphen.
        return _apply_helper(
            lambda *positional, **named: call(name, positional, named), args, options
        )

    program, names = _compile_program(source)
    all_helpers = {name: partial(call_function, name) for name in names} | _HELPERS
    try:
        return render_program(
            program,
            values,
            data=None,
            helpers=all_helpers,
            partials={},
            escape_html=False,
            strict=False,
        )
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise PromptError(f"Handlebars: {error}.") from error


def _is_call(tag: JsonObject) -> bool:
    return bool(tag["args"] or tag["hash"] or _WITHOUT_ARGUMENTS.fullmatch(tag["name"]))


class _Analyzer:
    """Collects the variables and calls of a parsed template.

    In its methods, `depth` counts the enclosing blocks that change the context.
    """

    def __init__(self) -> None:
        self.analysis = TemplateAnalysis()
        self.helpers: set[str] = set()
        self._assigned: set[str] = set()

    def visit_nodes(
        self, nodes: Sequence[Node], depth: int, block_parameters: frozenset[str]
    ) -> None:
        for node in nodes:
            if isinstance(node, Mustache):
                self.analysis.is_loop_free &= not _is_call(node.call)
                self._visit_tag(node.call, depth, block_parameters)
            elif isinstance(node, Block):
                tag = node.call
                changes_context = tag["name"] in ("each", "with") or not _is_call(tag)
                self.analysis.is_loop_free &= (
                    tag["name"] in _LOOP_FREE_BLOCKS and not changes_context
                )
                self._visit_tag(tag, depth, block_parameters, collection=changes_context)
                self.visit_nodes(
                    node.body, depth + changes_context, block_parameters | set(tag["params"])
                )
                self.visit_nodes(node.inverse, depth, block_parameters)
            elif not isinstance(node, Text):
                self.analysis.is_loop_free = False
                if isinstance(node, Partial | PartialBlock):
                    for token in filter(None, (node.context_path, *node.hash.values())):
                        self._visit_token(token, depth, block_parameters)
                self.visit_nodes(getattr(node, "body", ()), depth + 1, block_parameters)

    def _visit_tag(
        self,
        tag: JsonObject,
        depth: int,
        block_parameters: frozenset[str],
        collection: bool = False,
    ) -> None:
        name, tokens = tag["name"], [*tag["args"], *tag["hash"].values()]
        if not _is_call(tag):
            self._visit_token(name, depth, block_parameters, collection)
        elif name not in _HELPERS and name not in _BUILT_IN_BLOCKS:
            self.helpers.add(name)
            self.analysis.calls += [name] if tokens or not depth else []
        for token in tokens:
            self._visit_token(token, depth, block_parameters, collection)
        if name == "set" and tokens:
            self._assigned.add(tag["hash"].get("name", tokens[0]).strip("'\""))
        elif name == "get" and tokens:
            self._visit_token(tokens[0].strip("'\""), 0, block_parameters)

    def _visit_token(
        self, token: str, depth: int, block_parameters: frozenset[str], collection: bool = False
    ) -> None:
        if token.startswith("("):
            self.analysis.is_loop_free = False
            self.visit_nodes(compile_template(f"{{{{{token[1:-1]} }}}}"), depth, block_parameters)
        elif path := _PATH.fullmatch(token):
            scope_prefix, name, rest = path.groups()
            at_root = scope_prefix.startswith("@") or scope_prefix.count("../") == depth
            if at_root and name not in (*_KEYWORDS, *block_parameters, *self._assigned):
                self.analysis.variables.append(name)
                self.analysis.collections |= {name} if collection or rest else set()


@lru_cache(maxsize=32)
def _compile_program(source: str) -> tuple[list[Node], set[str]]:
    program, analyzer = compile_template(source), _Analyzer()
    analyzer.visit_nodes(program, 0, frozenset())
    for node in _walk_nodes(program):
        if isinstance(node, Text):
            node.value = wrap_markup(node.value)
        elif isinstance(node, Mustache):
            node.call = {"name": "_output", "args": [_format_expression(node.call)], "hash": {}}
        elif isinstance(node, Block) and node.call["name"] == "each":
            node.call["args"] = [f"(_items {token})" for token in node.call["args"]]
        elif isinstance(node, Block) and node.call["hash"].get("role", " ")[:1] in ("'", '"'):
            node.call["hash"]["role"] = f"(_trust {node.call['hash']['role']})"
        elif isinstance(node, Partial):
            node.indent = ""  # The library would indent inserted values too.
        if isinstance(node, Mustache | Block):
            node.call["args"] = list(map(_rewrite_length_access, node.call["args"]))
    return program, analyzer.helpers


def _rewrite_length_access(token: str) -> str:
    """Rewrite `list.length`, which the library does not support, as a helper call."""
    return _LENGTH.sub(lambda match: f"(_length {match[1]})" if match[1] else match[0], token)


def _format_expression(tag: JsonObject) -> str:
    if tag.get("literal"):
        return f"[{tag['name']}]"
    tokens = (tag["name"], *tag["args"], *(f"{key}={value}" for key, value in tag["hash"].items()))
    return f"({' '.join(tokens)})" if _is_call(tag) else tokens[0]


def _walk_nodes(nodes: Sequence[Any]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from _walk_nodes([*getattr(node, "body", ()), *getattr(node, "inverse", ())])


def _find_error_line(source: str, error_message: str) -> int:
    """Return the line of a parse error. The library's exceptions have only a message."""

    def has_same_error(end: int) -> bool:
        try:
            _Analyzer().visit_nodes(compile_template(source[:end]), 0, frozenset())
        except (ValueError, IndexError) as error:
            return str(error) == error_message
        return False

    if error_message == "unclosed block":
        open_offsets: list[int] = []
        for tag in _BLOCK_TAG.finditer(source):
            open_offsets = open_offsets[:-1] if tag[1] == "/" else [*open_offsets, tag.start()]
        offset = open_offsets[-1] if open_offsets else 0
    elif error_message == "unclosed tag":
        offset = source.rfind("{{")
    else:
        offset = bisect_left(range(len(source)), True, key=has_same_error) - 1
    return source.count("\n", 0, offset) + 1
