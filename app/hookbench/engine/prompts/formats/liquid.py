"""The Liquid template language. Liquid templates cannot call functions."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import cast, override

from liquid import (
    Block,
    Environment,
    Expression,
    LegacyParser,
    Markup,
    RenderContext,
    ResourceLimits,
    Template,
    Token,
)
from liquid.exceptions import DetailedLiquidError, LiquidError
from liquid.expressions import Filtered, Variable, VariableSegment
from liquid.tags import CaptureTag, ForTag, OutputStatement, RawTag

from hookbench.engine.errors import PromptError
from hookbench.engine.prompts.formats.base import MAX_RANGE, FunctionCaller, TemplateAnalysis
from hookbench.engine.prompts.formats.taint import prepare_output, wrap_markup
from hookbench.engine.utils.json_values import JsonObject

_LIST_FILTERS = {"compact", "first", "join", "last", "map", "sort", "sum", "uniq", "where"}


class _Parser(LegacyParser):
    @override
    def parse_block(self, end: Collection[str]) -> Block:
        """Parse a block, with its literal text as `RawTag` nodes instead of strings.

        Nodes are visible to a tree walk. They also keep the library from dropping a
        whitespace-only block, which Semantic Kernel renders.
        """
        token = self.current()
        return [
            RawTag(token, node) if isinstance(node, str) else node
            for node in super().parse_block(end)
        ]


_ENVIRONMENT = Environment(
    parser=_Parser, resource_limits=ResourceLimits(max_loop_iterations=MAX_RANGE)
)


@dataclass(frozen=True, slots=True)
class _OutputExpression:
    """An expression whose result goes through `prepare_output`."""

    inner: Expression

    @property
    def token(self) -> Token:
        return self.inner.token

    @property
    def span(self) -> Token:
        return self.inner.span

    def evaluate(self, context: RenderContext) -> object:
        return prepare_output(self.inner.evaluate(context))

    async def evaluate_async(self, context: RenderContext) -> object:
        return self.evaluate(context)

    def children(self) -> list[Expression]:
        return [self.inner]


def analyze_template(source: str) -> TemplateAnalysis:
    with _translate_errors(source):
        template = _ENVIRONMENT.parse(source)
    analyzer = _Analyzer(source)
    analyzer.visit_nodes(_get_root_nodes(template), frozenset())
    return analyzer.analysis


class _Analyzer:
    """Collects the free variables, and rejects unknown filters and file includes.

    `Template.analyze` is not used: it scans the source once for each variable and tag.
    """

    def __init__(self, source: str) -> None:
        self.analysis = TemplateAnalysis(is_loop_free=False)
        self._source = source
        self._excluded_names: set[str] = set()
        """Names that the template has assigned, or that are in `analysis.variables` already."""

    def visit_nodes(self, nodes: Iterable[Markup], block_names: frozenset[str]) -> None:
        for node in nodes:
            if node.tag in ("include", "render"):
                message = f'A Liquid template cannot use other files: found "{node.tag}".'
                raise PromptError(message, _get_line_number(self._source, node.token))
            if isinstance(node, ForTag):
                self.analysis.collections.add(str(node.expression))
            for expression in node.expressions():
                self._visit_expression(expression, block_names)
            self._excluded_names.update(name.value for name in node.template_scope())
            inner_names = block_names.union(name.value for name in node.block_scope())
            self.visit_nodes(node.children(), inner_names)

    def _visit_expression(self, expression: Expression, block_names: frozenset[str]) -> None:
        match expression:
            case Filtered(name=name) if name.value not in _ENVIRONMENT.filters:
                line = _get_line_number(self._source, name.token)
                raise PromptError(f"There is no filter named {name.value}.", line)
            case Filtered(name=name, left=Variable() as operand) if name.value in _LIST_FILTERS:
                self.analysis.collections.add(str(operand))
            case Variable(root=root) if not isinstance(root, VariableSegment):
                if root.value not in block_names:
                    self._add_variable(root.value, is_collection=bool(expression.selectors))
        for child in expression.children():
            self._visit_expression(child, block_names)

    def _add_variable(self, name: str, *, is_collection: bool) -> None:
        if name not in self._excluded_names:
            self._excluded_names.add(name)
            self.analysis.variables.append(name)
        if is_collection:
            self.analysis.collections.add(name)


def render_template(source: str, values: JsonObject, call: FunctionCaller) -> str:
    with _translate_errors(source):
        return _compile_template(source).render(values)


@lru_cache(maxsize=32)
def _compile_template(source: str) -> Template:
    template = _ENVIRONMENT.parse(source)
    for node in _walk_output_nodes(_get_root_nodes(template)):
        if isinstance(node, RawTag):
            node.text = wrap_markup(node.text)
        elif isinstance(node, OutputStatement):
            node.expression = _OutputExpression(node.expression)
    return template


def _get_root_nodes(template: Template) -> list[Markup]:
    return cast(list[Markup], template.nodes)  # _Parser leaves no strings.


def _walk_output_nodes(nodes: Iterable[Markup]) -> Iterator[Markup]:
    """Yield all nodes except those in a `capture`, whose output becomes an untrusted value."""
    for node in nodes:
        if not isinstance(node, CaptureTag):
            yield node
            yield from _walk_output_nodes(node.children())


@contextmanager
def _translate_errors(source: str) -> Iterator[None]:
    try:
        yield
    except DetailedLiquidError as error:
        line = _get_line_number(source, error.token)
        raise PromptError(f"Liquid: {error.message}.", line) from error
    except (LiquidError, ArithmeticError, ValueError) as error:
        raise PromptError(f"Liquid: {error}.") from error


def _get_line_number(source: str, token: Token) -> int:
    return source.count("\n", 0, token[1]) + 1
