"""Builders for tool definitions and messages, and a collector for a model's stream."""

from dataclasses import dataclass, field

from hookbench.engine.messages import Message
from hookbench.engine.models.base import Delta, Finish, Note
from tests.support.scripted import make_call


def make_tool_definition(name, description="", /, **parameters):
    """Build a definition. Each parameter is a type name or a schema; a trailing _ is optional."""
    specs = {
        key.removesuffix("_"): {"type": spec} if isinstance(spec, str) else spec
        for key, spec in parameters.items()
    }
    required = [name for name in parameters if not name.endswith("_")]
    schema = {"type": "object", "properties": specs, "required": required}
    return {"name": name, "description": description, "schema": schema}


def make_user_message(text):
    return Message("user", text)


def make_tool_message(text, name, /, **args):
    return Message("tool", text, call=make_call(name, **args))


@dataclass
class CollectedStream:
    chunks: list = field(default_factory=list)
    reasoning: str = ""
    notes: list = field(default_factory=list)
    finish: Finish | None = None

    @property
    def text(self):
        return "".join(self.chunks)

    @property
    def calls(self):
        return [(tool_call.name, tool_call.args) for tool_call in self.finish.calls]


async def collect_stream(stream):
    collected = CollectedStream()
    async for part in stream:
        assert collected.finish is None
        match part:
            case Delta(text, reasoning):
                collected.chunks.append(text)
                collected.reasoning += reasoning
            case Note(text):
                collected.notes.append(text)
            case Finish():
                collected.finish = part
    return collected
