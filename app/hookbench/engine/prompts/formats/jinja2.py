"""The Jinja2 template language. The function `Plugin.Function` is `Plugin_Function()`."""

import traceback
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NoReturn, override

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from hookbench.engine.errors import PromptError
from hookbench.engine.prompts.formats import helpers
from hookbench.engine.prompts.formats.base import FunctionCaller, TemplateAnalysis
from hookbench.engine.prompts.formats.taint import prepare_output, strip_delimiters, wrap_markup
from hookbench.engine.utils.json_values import Json, JsonObject

_IMPLICIT_NAMES = ("loop", "caller", "varargs", "kwargs", "self", "super")
_LIST_FILTERS = (
    *("batch", "dictsort", "first", "groupby", "items", "join", "last", "map", "reject"),
    *("rejectattr", "select", "selectattr", "sort", "sum", "unique"),
)
_FILE_NODES = (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)
_LOOP_FREE_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const),
    *(nodes.If, nodes.CondExpr, nodes.Not, nodes.And, nodes.Or, nodes.Compare, nodes.Operand),
)


class _RestrictedEnvironment(ImmutableSandboxedEnvironment):
    @override
    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(f'the attribute "{attribute}" is not accessible from a template')


_ENVIRONMENT = _RestrictedEnvironment(
    finalize=prepare_output,
    undefined=jinja2.ChainableUndefined,
    extensions=["jinja2.ext.loopcontrols"],
)
_ENVIRONMENT.filters["_strip_delimiters"] = strip_delimiters
_ENVIRONMENT.globals |= helpers.COMMON_HELPERS | helpers.add_camel_case_aliases(
    {
        "get": lambda mapping, key, default="": mapping.get(key, default),
        "message": helpers.format_message,
        "message_to_prompt": helpers.format_message,
    }
)


def analyze_template(source: str) -> TemplateAnalysis:
    tree = _parse_template(source)
    for node in tree.find_all(_FILE_NODES):
        raise PromptError("A Jinja2 template cannot use other files.", node.lineno)
    for filter_node in tree.find_all(nodes.Filter):
        if filter_node.name not in _ENVIRONMENT.filters:
            raise PromptError(f"There is no filter named {filter_node.name}.", filter_node.lineno)
    bound_names = {*_IMPLICIT_NAMES, *(macro.name for macro in tree.find_all(nodes.Macro))}
    free_names = list(dict.fromkeys(_iter_free_names(tree, bound_names)))
    callees = [call.node for call in tree.find_all(nodes.Call)]
    called = {callee.name for callee in callees if isinstance(callee, nodes.Name)}
    methods = {id(c) for c in callees if getattr(c, "attr", "") not in ("items", "keys", "values")}
    collections = (
        *(loop.iter for loop in tree.find_all(nodes.For)),
        *(step.node for step in tree.find_all(nodes.Getattr) if id(step) not in methods),
        *(s.node for s in tree.find_all(nodes.Getitem) if not isinstance(s.arg, nodes.Slice)),
        *(
            filter_node.node
            for filter_node in tree.find_all(nodes.Filter)
            if filter_node.name in _LIST_FILTERS
        ),
    )
    return TemplateAnalysis(
        [name for name in free_names if name not in called],
        [name for name in free_names if name in called and name not in _ENVIRONMENT.globals],
        {node.name for node in collections if isinstance(node, nodes.Name)},
        all(isinstance(node, _LOOP_FREE_NODES) for node in tree.find_all(nodes.Node)),
    )


def _iter_free_names(node: nodes.Node, bound: set[str]) -> Iterator[str]:
    """Yield the names that `node` reads before binding them. `bound` is updated in place.

    `jinja2.meta` is not used: it evaluates constant expressions, which can take unbounded time.
    """
    if isinstance(node, nodes.Name):
        if node.ctx != "load":
            bound.add(node.name)
        elif node.name not in bound:
            yield node.name
        return
    children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Assign):
        children.reverse()
    elif isinstance(node, nodes.For):
        yield from _iter_free_names(children.pop(1), bound)
    has_scope = isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.With)
    bound = set(bound) if has_scope else bound
    for child in children:
        yield from _iter_free_names(child, bound)


def render_template(source: str, values: JsonObject, call: FunctionCaller) -> str:
    def bind_function(name: str) -> Callable[..., Json]:
        return lambda *args, **named: call(name, args, named)

    try:
        template, calls = _compile_template(source)
        return template.render(values | {name: bind_function(name) for name in calls})
    except MemoryError, RecursionError:
        raise
    except Exception as error:  # An expression can raise any exception.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename in ("<template>", "<unknown>")]
        raise PromptError(f"Jinja2: {error}", lines[-1] if lines else None) from error


def _parse_template(source: str) -> nodes.Template:
    try:
        return _ENVIRONMENT.parse(source)
    except jinja2.TemplateSyntaxError as error:
        raise PromptError(f"Jinja2: {error.message}", error.lineno) from error


@lru_cache(maxsize=32)
def _compile_template(source: str) -> tuple[jinja2.Template, list[str]]:
    tree = _TaintTransformer().visit(_parse_template(source)).set_environment(_ENVIRONMENT)
    return _ENVIRONMENT.from_string(tree), analyze_template(source).calls


class _TaintTransformer(NodeTransformer):
    """Wraps the author's text in taint delimiters, and strips them from output used as data."""

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        node.nodes = [self._transform_output(child) for child in node.nodes]
        return node

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        return _wrap_in_strip_filter(self.generic_visit(node), node.lineno)

    def visit_CallBlock(self, node: nodes.CallBlock) -> nodes.Node:
        self.generic_visit(node.call)
        node.body = [self.visit(child) for child in node.body]
        return node

    def visit_AssignBlock(self, node: nodes.AssignBlock | nodes.FilterBlock) -> nodes.Node:
        self.generic_visit(node)
        if innermost := node.filter:
            while isinstance(innermost.node, nodes.Filter):
                innermost = innermost.node
            innermost.node = _wrap_in_strip_filter(None, node.lineno)
        else:
            node.filter = _wrap_in_strip_filter(None, node.lineno)
        return node

    visit_FilterBlock = visit_AssignBlock

    def _transform_output(self, node: nodes.Expr) -> Any:
        match node:
            case nodes.TemplateData(data=text) | nodes.Const(value=str(text)):
                return nodes.TemplateData(wrap_markup(text), lineno=node.lineno)
            case nodes.Call():
                return self.generic_visit(node)
            case nodes.CondExpr():
                node.test, node.expr1 = self.visit(node.test), self._transform_output(node.expr1)
                node.expr2 = node.expr2 and self._transform_output(node.expr2)
                return node
        return self.visit(node)


def _wrap_in_strip_filter(node: nodes.Node | None, line: int) -> nodes.Filter:
    return nodes.Filter(node, "_strip_delimiters", [], [], None, None, lineno=line)
