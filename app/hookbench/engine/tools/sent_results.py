"""The record of which `files.read` results reached the model, and which of their lines did not."""

from collections.abc import Iterable

from hookbench.engine.messages import Message, ToolCall
from hookbench.engine.tools.truncation import iter_truncations


class SentResults:
    """Identifies a call by its id and its `path` argument, because some providers reuse ids."""

    def __init__(self) -> None:
        self._sent_calls: set[tuple[str, str]] = set()
        self._pending_calls: set[tuple[str, str]] = set()
        self._omitted_lines: dict[tuple[str, str, int], range] = {}

    def record_calls(self, calls: Iterable[ToolCall]) -> None:
        """Record the `calls` of a reply, whose results the model has not received yet."""
        self._pending_calls.update(filter(None, map(_get_call_key, calls)))

    def record_request(self, messages: Iterable[Message]) -> None:
        """Record the successful results among the `messages` of a model request."""
        for message in messages:
            if not (message.call and (key := _get_call_key(message.call))):
                continue
            if message.status != "ok":
                self._pending_calls.add(key)
                continue
            self._pending_calls.discard(key)
            self._sent_calls.add(key)
            if not message.id:  # A truncated copy has no id.
                for line_count, omitted_lines in iter_truncations(message.content):
                    self._omitted_lines[*key, line_count] = omitted_lines

    def is_pending(self, call_id: str, path: str) -> bool:
        """Return whether the model made this call, and has received no successful result."""
        return (call_id, path) in self._pending_calls

    def is_sent(self, call_id: str, path: str) -> bool:
        return (call_id, path) in self._sent_calls

    def get_omitted_lines(self, call_id: str, path: str, line_count: int) -> range:
        """Return the indexes of the lines omitted from a result of `line_count` lines."""
        return self._omitted_lines.get((call_id, path, line_count), range(0))


def _get_call_key(call: ToolCall) -> tuple[str, str] | None:
    path = call.args.get("path") if call.name == "files.read" else None
    return (call.id, path) if isinstance(path, str) else None
