"""The prompt from which a model chooses a tool and then fills in its arguments.

What never changes comes first and the request comes last, so a server's cache keeps the rest.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from hookbench.engine.calling.catalogue import format_signature, summary
from hookbench.engine.calling.ranking import purpose
from hookbench.engine.calling.schemas import parameters, required
from hookbench.engine.calling.transcript import lesson, report
from hookbench.engine.calling.words import intent
from hookbench.engine.messages import Message
from hookbench.engine.models.attachments import get_images
from hookbench.engine.models.base import ToolDefinition

YES, NO, OTHER = "Yes", "No", "Use "

_INSTRUCTIONS = (
    "Decide whether calling the tool is the next step of the request. "
    f"If it is, reply {YES} and its arguments. Take the values from the request and the results, "
    "and leave out optional ones that are not given. Part several calls with a semicolon. "
    f"If another of the tools should be called first, reply {OTHER}and its name. "
    f"If no tool is needed, or the work is done, reply {NO}."
)
_EXAMPLES = (
    (
        "Tool: tables.book(place (name of the restaurant), guests: int (How many people "
        "come), outdoors?: bool (Whether to sit outside), day? (day, e.g. Monday)) - Book "
        "a table at a restaurant\nRequest: Book a table for four at Casa Verde on Friday.",
        f'{YES}(place="Casa Verde", guests=4, day="Friday")',
    ),
    ("Tool: lamp.dim(level: int) - Dim the lamp\nRequest: Who invented the lamp?", NO),
    (
        "Tool: mail.send(to: str, body: str, subject?: str) - Send an email\n"
        "Request: Email see you at noon to ann@example.com",
        f'{YES}(to="ann@example.com", body="see you at noon")',
    ),
    (
        "Tool: quote_parcel(city (Where it goes, e.g. Rome), weight: float (weight in kg),"
        " insurance: float (insured share, as a decimal), carrier? (carrier. Default "
        "is any)) - Quote the price of shipping a parcel\n"
        "Request: How much is it to ship a 2.5 kg parcel to Oslo, with 80% insurance?",
        f'{YES}(city="Oslo", weight=2.5, insurance=0.8)',
    ),
    (
        'Tool: playlist.create(title (Its title), genres: ["jazz"|"rock"|"soul"|"folk"] ('
        "genres to include), minutes?: int (Its length), shuffle?: bool (Whether to shuffle. "
        "Default is false)) - Create a playlist\n"
        "Request: Make a shuffled 45 minute playlist of jazz and soul called Late night drive",
        f'{YES}(title="Late night drive", genres=["jazz", "soul"], minutes=45, shuffle=true)',
    ),
    (
        "basket.total(count=3, each=20) gave: 60\n"
        "Tool: price.discount(price: float, percent: float) - Take a "
        "discount off a price\nRequest: Using 60, take 15 percent off",
        f"{YES}(price=60, percent=15)",
    ),
    (
        'translate(text="bonjour") gave: good day\n'
        "Tool: speech.say(text: str, voice: str) - Say text aloud\n"
        'Request: Using "good day", say it aloud as Kim',
        f'{YES}(text="good day", voice="Kim")',
    ),
    (
        "Tool: photo.caption(file: str, caption: str, size?: int) - Caption a photo\n"
        "Request: Please put our first snow under img4.jpg",
        f'{YES}(file="img4.jpg", caption="our first snow")',
    ),
)
_LESSON = lesson(_INSTRUCTIONS, _EXAMPLES)
_CLAUSE = re.compile(r",? (?:and then|and|then) ")
_GROUPED = re.compile(r"(?<![\d,(\[])\d{1,3}(,\d{3})+(?!,?\d)")
_LONGEST_REPEATED = 200


def worksheet(
    tool: ToolDefinition,
    tools: Sequence[ToolDefinition],
    messages: Sequence[Message],
    question: str = "",
) -> list[Message]:
    """Puts `tool` forward for the last request in `messages`."""
    last = max((i for i, m in enumerate(messages) if m.role == "user"), default=len(messages))
    request = messages[last].content if messages[last:] else ""
    results = [m.content for m in messages[last:] if m.call and m.status == "ok"]
    lines = ["Tools:", *map(summary, tools), ""] if len(tools) > 1 else []
    # Until there are results, the request stands only at the end. Its files stay in their place.
    before = [*messages[:last], *(replace(m, content="") for m in messages[last:])]
    for message in messages if messages[last + 1 :] else before:
        if message.call:
            lines.append(report(message.call, message))
        elif message.full_text and message.role != "notice":
            lines.append(f"{message.role.capitalize()}: {message.full_text}")
    needed = [parameters(tool["schema"])[name].get("type") for name in required(tool["schema"])]
    if all(kind in ("integer", "number") for kind in needed):  # Small models lose a group.
        request = _GROUPED.sub(lambda number: number[0].replace(",", ""), request)
    if results and len(results[-1]) <= _LONGEST_REPEATED:
        request = f"Using {_as_value(results[-1])}, {_rest_of(request, tool)}"
    lines += [f"Tool: {format_signature(tool)}", f"Request: {request}", question]
    earlier = [Message("user", "", attachments=get_images(m)) for m in messages[:last] if m.images]
    shown = get_images(messages[last]) if messages[last:] else ()
    return [*_LESSON, *earlier, Message("user", "\n".join(lines).rstrip(), attachments=shown)]


def _rest_of(request: str, tool: ToolDefinition) -> str:
    """From the last clause that is about `tool`. A small model would redo those before it."""
    starts = [0, *(found.end() for found in _CLAUSE.finditer(request))][-8:]
    about = (s for s in reversed(starts) if not purpose(tool).isdisjoint(intent(request[s:])))
    return request[next(about, 0) :]


def _as_value(result: str) -> str:
    return result if re.fullmatch(r"-?[\d.]+", result) else json.dumps(result, ensure_ascii=False)
