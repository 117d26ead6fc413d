"""The interface that each template language module implements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Protocol, cast

from hookbench.engine.utils.json_values import Json, JsonObject

MAX_RANGE = 100_000

type FunctionCaller = Callable[[str, Sequence[Json], JsonObject], Json]
"""Calls a function by its name in the template, with positional and named arguments."""


@dataclass(slots=True)
class TemplateAnalysis:
    """The result of a template's static analysis."""

    variables: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    collections: set[str] = field(default_factory=set)
    """The variables that the template iterates over or reads members of."""
    is_loop_free: bool = True
    """Whether it only prints and tests values: no loops, calls or computed values."""


class TemplateLanguage(Protocol):
    """A module in this package. Both functions raise `PromptError` for an invalid template."""

    def analyze_template(self, source: str) -> TemplateAnalysis: ...

    def render_template(self, source: str, values: JsonObject, call: FunctionCaller) -> str: ...


def load_language(name: str) -> TemplateLanguage:
    return cast(TemplateLanguage, import_module(f"{__package__}.{name}"))
