"""The data of a conversation that is stored outside the journal."""

from collections.abc import Sequence
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.home import Home
lazy from hookbench.engine.journal.drafts import delete_draft
lazy from hookbench.engine.tools.workspace.checkpoints.collection import delete_checkpoints
lazy from hookbench.engine.tools.workspace.checkpoints.file_versions import get_versions_path


def delete_conversation_files(data_directory: Path, conversation_ids: Sequence[str]) -> None:
    """Delete the drafts, attachments, file versions and checkpoints of the conversations.

    Call it before their rows are deleted, so that an interrupted deletion can be repeated.
    """
    home = Home(data_directory)
    for conversation_id in conversation_ids:
        delete_draft(data_directory, conversation_id)
        path = get_versions_path(home.file_versions, conversation_id)
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise FileError(path, f"cannot be deleted: {error.strerror}") from error
    if home.checkpoints.exists():
        delete_checkpoints(home.checkpoints, conversation_ids)
