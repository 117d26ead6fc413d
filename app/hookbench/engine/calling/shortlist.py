"""Offering only the likeliest tools, where there are too many to offer them all."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from hookbench.engine.calling.ranking import Ranking
from hookbench.engine.models.base import Request, ToolDefinition
from hookbench.engine.models.tokens import BYTES_PER_TOKEN

FEWEST, MOST = 32, 128
"""Several providers refuse more than 128."""


def shortlist(
    request: Request, window: int | None, written: Callable[[ToolDefinition], str]
) -> Sequence[ToolDefinition]:
    """The best that fit a quarter of the window when `written` out, in their usual order."""
    if len(request.tools) <= FEWEST:
        return request.tools
    called = {message.call.name for message in request.messages if message.call}
    ranked = [match.tool for match in Ranking(request.tools, request.messages).best_first()]
    ranked.sort(key=lambda tool: tool["name"] not in called)
    sizes = accumulate(
        len(written(tool).encode(errors="replace")) / BYTES_PER_TOKEN for tool in ranked[:MOST]
    )
    count = sum(not window or size <= window / 4 for size in sizes)
    kept = {tool["name"] for tool in ranked[: max(count, FEWEST)]}
    return [tool for tool in request.tools if tool["name"] in kept]
