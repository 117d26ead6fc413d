"""Unsent messages: their stored attachments, and their conversion to and from turn inputs."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from hookbench.engine.errors import FileError, UsageError
from hookbench.engine.invocation import TurnInput
from hookbench.engine.journal.drafts import (
    delete_draft,
    get_attachments_directory,
    get_attachments_path,
)
from hookbench.engine.messages import Attachment, Message
from hookbench.engine.traces.queries.turn_inputs import get_turn_input
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, open_atomic, quarantine_file
from hookbench.engine.utils.json_values import JsonObject, as_text
from hookbench.ui.engine_client.service import EngineService, engine_method

NEW_CHAT_KEY = "new"
"""The draft key of a chat that is not stored yet. Any other key is a conversation id."""

_MAX_EDITABLE_LENGTH = 20_000
"""Longer text would stall the composer, so it is edited as an attachment."""


@dataclass(frozen=True, slots=True)
class DraftMessage:
    """The content of the composer."""

    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    branch_parent_id: str | None = None
    """For an edit, the id of the message to branch after: the `after` of `Chat.send`."""

    def __add__(self, other: Self) -> DraftMessage:
        text = "\n\n".join(filter(None, [self.text, other.text]))
        branch_parent_id = (
            other.branch_parent_id if self.branch_parent_id is None else self.branch_parent_id
        )
        return DraftMessage(text, self.attachments + other.attachments, branch_parent_id)


class DraftService(EngineService):
    @engine_method
    def build_request(self, draft: DraftMessage) -> TurnInput:
        """Return the turn input for `draft`: an invocation if it is a slash command."""
        return self._build_request(draft)

    @engine_method
    def build_regenerate_request(
        self, conversation_id: str, message_id: str
    ) -> tuple[TurnInput, str]:
        """Return the input of the turn that contains `message_id`, and the id to branch after."""
        message, command = self._read_turn_input(conversation_id, message_id)
        if command:
            return self._build_request(command), message.parent
        return Message("user", message.content, attachments=message.attachments), message.parent

    @engine_method
    def build_edit_draft(self, conversation_id: str, message_id: str) -> DraftMessage:
        """Return the input of the turn that contains `message_id`, as an editable draft."""
        message, command = self._read_turn_input(conversation_id, message_id)
        if command:
            return replace(command, branch_parent_id=message.parent)
        if len(message.content) > _MAX_EDITABLE_LENGTH:
            attachment = Attachment("Long message", message.content)
            return DraftMessage("", (*message.attachments, attachment), message.parent)
        return DraftMessage(message.content, message.attachments, message.parent)

    @engine_method
    def load_attachments(self, key: str) -> tuple[Attachment, ...]:
        """Return the attachments of draft `key`. Quarantine a corrupt file, and raise."""
        path = get_attachments_path(self._workbench.home.root, key)
        try:
            return tuple(Attachment(**json.loads(line)) for line in path.read_bytes().splitlines())
        except FileNotFoundError:
            return ()
        except (OSError, ValueError, TypeError) as error:
            reason = f"cannot read the draft's attachments: {error}"
            raise FileError(quarantine_file(path), reason) from error

    @engine_method
    def save_attachments(self, key: str, attachments: tuple[Attachment, ...]) -> None:
        path = get_attachments_path(self._workbench.home.root, key)
        if not attachments:
            path.unlink(missing_ok=True)
            return
        with open_atomic(path, PRIVATE_FILE_MODE) as file:
            for attachment in attachments:
                stored = {
                    "name": attachment.name,
                    "text": attachment.text,
                    "image": attachment.image,
                }
                file.write(f"{json.dumps(stored)}\n".encode())

    @engine_method
    def delete_orphaned_drafts(self, text_keys: Iterable[str]) -> None:
        """Delete the drafts whose conversation no longer exists.

        `text_keys` are the keys that have a stored text. A window can save a draft after another
        process has deleted its conversation.
        """
        data_directory = self._workbench.home.root
        attachment_paths = get_attachments_directory(data_directory).glob("*.jsonl")
        if keys := {*text_keys, *(path.stem for path in attachment_paths)} - {NEW_CHAT_KEY}:
            conversations = self._workbench.journal.list_conversations()
            for key in keys - {conversation.id for conversation in conversations}:
                delete_draft(data_directory, key)

    def _build_request(self, draft: DraftMessage) -> TurnInput:
        if draft.text.startswith("/"):
            # A slash command receives attached text at the end of its own text.
            line = "\n\n".join([draft.text, *(attachment.text for attachment in draft.attachments)])
            if invocation := self._workbench.tool_registry.load_commands().parse_invocation(line):
                for attachment in draft.attachments:
                    if attachment.image:
                        raise UsageError(
                            f"A prompt function accepts only text, but {attachment.name!r} is an "
                            "image. Send it in a separate message."
                        )
                return invocation
        return Message("user", draft.text, attachments=draft.attachments)

    def _read_turn_input(
        self, conversation_id: str, message_id: str
    ) -> tuple[Message, DraftMessage | None]:
        """Return the turn's first message, and its slash command if it ran a prompt function."""
        journal = self._workbench.journal
        turn_input = get_turn_input(journal, conversation_id, message_id)
        [message] = journal.read_messages(conversation_id, turn_input.first_message_id, 1)
        bodies = journal.read_bodies(conversation_id, [turn_input.input_hash])
        match bodies.get(turn_input.input_hash):
            case {"function": str(function_name), "arguments": dict(arguments)}:
                return message, _build_command_draft(function_name, arguments)
        return message, None


def _build_command_draft(function_name: str, arguments: JsonObject) -> DraftMessage:
    tokens = [f"/{'_'.join(function_name.split())}"]
    attachments: list[Attachment] = []
    for name, value in arguments.items():
        text = as_text(value)
        if len(text) > _MAX_EDITABLE_LENGTH and not attachments:
            attachments.append(Attachment(name, text))
        else:
            escaped = re.sub(r'[\\"]', r"\\\g<0>", text)
            tokens.append(f'{name}="{escaped}"')
    return DraftMessage(" ".join(tokens), tuple(attachments))
