"""A scripted model, a scripted approver and a recording sink."""

import asyncio
from dataclasses import dataclass, field

from hookbench.engine import events
from hookbench.engine.messages import ToolCall, generate_id
from hookbench.engine.models.base import Abilities, Delta, Finish


def make_call(name, /, **args):
    return ToolCall(generate_id(), name, args)


class ScriptedModel:
    """Each reply is one part or a list of them.

    A part is text, a `Delta`, a `ToolCall`, a `Finish`, an exception, or an event to wait for.
    """

    name = "scripted"

    def __init__(self, *replies, abilities=None):
        self.replies = list(replies)
        self.requests = []
        self.abilities = abilities or Abilities()

    async def prepare(self, sink):
        return self.abilities

    async def stream(self, request):
        self.requests.append(request)
        reply, calls = self.replies.pop(0), []
        for part in reply if isinstance(reply, list) else [reply]:
            match part:
                case str():
                    yield Delta(part)
                case Delta():
                    yield part
                case Finish():
                    yield part
                    return
                case ToolCall():
                    calls.append(part)
                case asyncio.Event():
                    await part.wait()
                case _:
                    raise part
        yield Finish("tool_calls" if calls else "stop", calls)

    async def aclose(self):
        pass


class ScriptedApprover:
    """Returns `answers` in order, and records each request."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.approvals = []

    async def decide(self, approval):
        self.approvals.append(approval)
        return self.answers.pop(0)


@dataclass
class EventRecorder:
    """A sink that records every event."""

    events: list = field(default_factory=list)

    async def __call__(self, event):
        self.events.append(event)

    def get_events(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def records(self):
        return [step.record for step in self.get_events(events.StepRecorded)]

    @property
    def points(self):
        """The interception points in order, without the segments of streaming replies."""
        steps = self.get_events(events.StepRecorded)
        return [step.record["interception_point"] for step in steps if not step.is_partial]

    @property
    def released_text(self):
        return "".join(event.text for event in self.get_events(events.TextReleased))
