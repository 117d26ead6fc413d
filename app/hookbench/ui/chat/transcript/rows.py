"""The row types of a transcript. They use no Qt, so any thread can build them."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Self

from hookbench.engine.messages import Attachment, Message, ToolCall
from hookbench.ui.engine_client.message_pages import SINGLE_VERSION, Versions, is_prompt_role


@dataclass(frozen=True, slots=True)
class RichTextRow:
    key: str
    html: str
    is_table: bool = False
    is_continued: bool = False
    """Whether its list or table continues in the next row."""


@dataclass(frozen=True, slots=True)
class CodeRow:
    key: str
    language: str
    source: str
    depth: int = 0
    is_streaming: bool = False


@dataclass(frozen=True, slots=True)
class PromptRow:
    """A user, system or developer message."""

    key: str
    role: str
    text: str
    attachments: tuple[Attachment, ...] = ()
    versions: Versions = SINGLE_VERSION

    @classmethod
    def from_message(cls, message: Message, versions: Versions = SINGLE_VERSION) -> Self:
        return cls(message.id, message.role, message.content, message.attachments, versions)


@dataclass(frozen=True, slots=True)
class ReasoningRow:
    key: str
    text: str
    is_streaming: bool = False


@dataclass(frozen=True, slots=True)
class ToolCallRow:
    key: str
    call: ToolCall
    state: str
    result: str = ""
    parent_message_id: str = ""
    """Identifies the call's checkpoints. It is empty until the call is stored."""


@dataclass(frozen=True, slots=True)
class NoticeRow:
    key: str
    text: str
    status: str = "ok"
    can_retry: bool = False


@dataclass(frozen=True, slots=True)
class ModelNoticeRow:
    """A notice that the model also receives, such as the report of an undo."""

    key: str
    text: str


@dataclass(frozen=True, slots=True)
class MaskingRow:
    """Follows a message in which the journal masked secrets."""

    key: str
    masked_count: int


@dataclass(frozen=True, slots=True)
class ChangesRow:
    """The files that a turn changed, with Review and Undo."""

    prompt_id: str
    turn: int

    @property
    def key(self) -> str:
        return f"changes:{self.prompt_id}"


@dataclass(frozen=True, slots=True)
class FooterRow:
    """The last row of a turn, with the actions on its reply."""

    prompt_id: str
    """The id of the turn's first message."""
    text: str = ""
    versions: Versions = SINGLE_VERSION
    is_answered: bool = False
    """Whether the turn's prompt, which may be several messages, is complete."""
    turn: int = 0
    """The turn's number in the journal."""

    @property
    def key(self) -> str:
        return f"footer:{self.prompt_id}"

    @property
    def changes_row(self) -> ChangesRow:
        return ChangesRow(self.prompt_id, self.turn)

    def build_rows(self, changed_turns: Container[int]) -> list[TranscriptRow]:
        """Return the rows that end the turn. This one needs text to copy or versions to switch."""
        rows: list[TranscriptRow] = [self.changes_row] if self.turn in changed_turns else []
        return [*rows, self] if self.text or self.versions else rows

    def with_message(self, message: Message, turn: int) -> Self:
        """Return a copy that also covers `message`, the next message of the turn."""
        text = self.text
        if message.role == "assistant" and message.content.strip():
            text = f"{text}\n\n{message.content}" if text else message.content
        turn = self.turn if message.role == "notice" else turn
        return replace(self, text=text, is_answered=not is_prompt_role(message.role), turn=turn)


@dataclass(frozen=True, slots=True)
class GapRow:
    """A placeholder for messages that are loaded when it scrolls into view."""

    message_ids: tuple[str, ...]

    @property
    def key(self) -> str:
        return f"gap:{self.message_ids[0]}"


@dataclass(frozen=True, slots=True)
class ProgressRow:
    text: str
    fraction: float | None = None
    key: str = "progress"


type TranscriptRow = (
    RichTextRow
    | CodeRow
    | PromptRow
    | ReasoningRow
    | ToolCallRow
    | NoticeRow
    | ModelNoticeRow
    | MaskingRow
    | ChangesRow
    | FooterRow
    | GapRow
    | ProgressRow
)


def get_message_id(key: str) -> str:
    """Return the id of the message that the row with `key` belongs to."""
    return key.partition(":")[0]
