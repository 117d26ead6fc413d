"""Reads cases in the JSON Lines format of the Berkeley Function Calling Leaderboard (BFCL)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from hookbench.engine.errors import FileError
from hookbench.engine.home import RESOURCES
from hookbench.engine.messages import Message
from hookbench.engine.models.base import ToolDefinition
from hookbench.engine.utils.files import read_text
from hookbench.engine.utils.json_values import Json, JsonObject, load_json
from hookbench.engine.utils.validation import format_validation_error

BUNDLED_CASES_PATH = RESOURCES / "fitness" / "cases.jsonl"

type ExpectedCall = dict[str, dict[str, list[Json]]]
"""Maps a tool's name to the accepted values of each parameter. `""` allows omitting it."""

_JSON_TYPES = {
    **dict.fromkeys(["object", "dict", "hashmap"], "object"),
    **dict.fromkeys(["array", "tuple", "list", "arraylist"], "array"),
    **dict.fromkeys(["number", "float", "double"], "number"),
    **dict.fromkeys(["integer", "long"], "integer"),
    **dict.fromkeys(["string", "char"], "string"),
    "boolean": "boolean",
    "null": "null",
}


@dataclass(frozen=True, slots=True)
class FitnessCase:
    id: str
    messages: Sequence[Message]
    """The last one is a user message."""
    tools: Sequence[ToolDefinition]
    expected_calls: Sequence[ExpectedCall] | None
    """The correct calls in any order: empty if no call is correct, `None` if unknown."""


class _MessageModel(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str


class _FunctionModel(BaseModel):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: JsonObject = {}


class _LineModel(BaseModel):
    id: Annotated[str, BeforeValidator(str)]


class _AnswerLine(_LineModel):
    ground_truth: list[Annotated[ExpectedCall, Field(min_length=1, max_length=1)]]


class _QuestionLine(_LineModel):
    question: list[Annotated[list[_MessageModel], Field(min_length=1)]] = Field(
        min_length=1, max_length=1
    )
    function: list[_FunctionModel]
    ground_truth: list[Annotated[ExpectedCall, Field(min_length=1, max_length=1)]] | None = None


def read_cases(
    path: Path = BUNDLED_CASES_PATH, answers_path: Path | None = None
) -> list[FitnessCase]:
    """Read the cases in `path`, with expected calls from `answers_path` or their own lines.

    A case with no answer and `irrelevance` in its ID expects no call.
    """
    questions = _read_lines(path, _QuestionLine)
    answers = _read_lines(answers_path, _AnswerLine) if answers_path else []
    answers_by_id = {answer.id: answer.ground_truth for answer in answers}
    if answers_path and answers_by_id.keys().isdisjoint(question.id for question in questions):
        raise FileError(answers_path, f"has no ID in common with the cases in {path.name}")
    cases = []
    for line in questions:
        messages = [Message(message.role, message.content) for message in line.question[0]]
        if messages[-1].role != "user":
            raise FileError(path, f"case {line.id!r} does not end with a user message")
        tools = [
            ToolDefinition(
                name=function.name,
                description=function.description,
                schema=_normalize_schema(function.parameters),
            )
            for function in line.function
        ]
        expected = answers_by_id.get(line.id, line.ground_truth)
        if expected is None and "irrelevance" in line.id.lower():
            expected = []
        cases.append(FitnessCase(line.id, messages, tools, expected))
    return cases


def _read_lines[L: _LineModel](path: Path, line_type: type[L]) -> list[L]:
    lines: dict[str, L] = {}
    for line_number, text in enumerate(read_text(path).text.replace("\r\n", "\n").split("\n"), 1):
        if not text.strip():
            continue
        try:
            line = line_type.model_validate(load_json(text))
        except ValidationError as error:
            raise FileError(path, format_validation_error(error), line_number) from error
        except ValueError as error:
            reason = f"each line must be one complete JSON object: {error}"
            raise FileError(path, reason, line_number) from error
        if lines.setdefault(line.id, line) is not line:
            raise FileError(path, f"duplicate ID {line.id!r}", line_number)
    if not lines:
        raise FileError(path, "is empty")
    return list(lines.values())


def _normalize_schema(schema: Json) -> Json:
    """Convert BFCL's type names to JSON Schema's. An unknown type, such as `any`, is dropped."""
    if not isinstance(schema, dict):
        return schema
    normalized = dict(schema)
    if isinstance(type_name := schema.get("type"), str):
        del normalized["type"]
        if json_type := _JSON_TYPES.get(type_name.lower()):
            normalized = {"type": json_type} | normalized
    if isinstance(members := schema.get("properties"), dict):
        normalized["properties"] = {
            name: _normalize_schema(member) for name, member in members.items()
        }
    if "items" in schema:
        normalized["items"] = _normalize_schema(schema["items"])
    return normalized
