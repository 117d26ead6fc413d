"""Hook points, the base class of binding configs, and access to a target's content."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from itertools import count
from typing import ClassVar, Literal, get_args

from agent_hooks import AgentContext, Interceptor

from hookbench.engine.utils.json_values import Json, iter_strings, map_strings
from hookbench.engine.utils.masking import Masker
from hookbench.engine.utils.validation import StrictModel

type Point = Literal[
    "agent_startup",
    "input",
    "pre_model_call",
    "post_model_call",
    "pre_tool_call",
    "post_tool_call",
    "output",
    "agent_shutdown",
]
POINTS: tuple[Point, ...] = get_args(Point.__value__)
TOOL_POINTS: frozenset[Point] = frozenset({"pre_tool_call", "post_tool_call"})
TEXT_POINTS: frozenset[Point] = frozenset({"post_model_call", "output"})
"""The points whose target is the model's reply."""


class BindingConfig(StrictModel, ABC):
    """The validated `config` of a built-in binding kind."""

    kind: ClassVar[str]

    @abstractmethod
    def create_interceptor(self, masker: Masker) -> Interceptor: ...

    def get_required_points(self) -> set[Point]:
        """Return the points that `at` must include for the whole config to take effect."""
        return set()

    def get_buffering_points(self) -> frozenset[Point]:
        """Return the points at which the interceptor needs the full reply, not a prefix."""
        return frozenset()


def generate_unique_id(prefix: str, existing_ids: Container[object]) -> str:
    """Return the first of `prefix`, `prefix-2`, `prefix-3`, ... that is not in `existing_ids`."""
    candidates = (prefix if number == 1 else f"{prefix}-{number}" for number in count(1))
    return next(candidate for candidate in candidates if candidate not in existing_ids)


def map_content(context: AgentContext, transform: Callable[[Json], Json]) -> Json:
    """Return the target with `transform` applied to its content, but not roles, ids or names."""

    def map_message(message: Json) -> Json:
        mapped = message | {"content": transform(message["content"])}
        if calls := message.get("tool_calls"):
            mapped["tool_calls"] = [call | {"args": transform(call["args"])} for call in calls]
        return mapped

    target = context["target"]
    match context["interception_point"]:
        case "pre_model_call":
            return [map_message(message) for message in target]
        case "input" | "post_model_call" | "output":
            return map_message(target)
    return transform(target)


def map_texts(context: AgentContext, transform: Callable[[str], str]) -> Json:
    return map_content(context, lambda value: map_strings(value, transform))


def extract_texts(context: AgentContext) -> list[str]:
    texts: list[str] = []
    map_content(context, lambda value: texts.extend(iter_strings(value)))
    return texts
