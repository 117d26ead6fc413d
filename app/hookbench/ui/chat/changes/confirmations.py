"""The questions that precede an undo of several turns, or a branch that leaves files changed."""

import asyncio
from collections.abc import Sequence
from functools import partial

from PySide6.QtWidgets import QDialog, QWidget

from hookbench.engine.errors import UsageError
from hookbench.ui.chat.changes.formatting import format_file_count, format_path, format_turns
from hookbench.ui.chat.changes.tracker import ChangeTracker
from hookbench.ui.widgets.controls import configure_widget, create_button, create_label
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_row

_DIALOG_WIDTH = 480
_SKIP_TEXT = "Files that you have edited since are skipped, and Redo reverses the undo."


async def confirm_and_undo(
    parent: QWidget, tracker: ChangeTracker, turn: int, path: str | None = None
) -> None:
    """Undo `turn`, for `path` or else for all files. Ask first if that includes later turns."""
    live_chat = tracker.live_chat
    if later_turns := await _find_later_turns(tracker, turn, path):
        subject = "the file changes" if path is None else f"the changes to {format_path(path)}"
        text = (
            f"Later turns build on turn {turn}, so this also undoes {subject} of "
            f"{format_turns(later_turns)}, on any branch. {_SKIP_TEXT}"
        )
        action_label = f"Undo {len(later_turns) + 1:,} turns"
        if not await _ask_question(parent, "Undo the later turns too?", text, [action_label]):
            return
    if live_chat is tracker.live_chat:
        await tracker.undo_turn(turn, None if path is None else [path])


async def confirm_and_force_undo(
    parent: QWidget, tracker: ChangeTracker, turn: int, path: str
) -> None:
    """Undo `turn` for `path`, including the edits that made an ordinary undo skip it."""
    live_chat = tracker.live_chat
    text = (
        f"This returns {format_path(path)} to its state before turn {turn}. It reverts every "
        "later change to it, including your own edits. Redo brings them back."
    )
    choice = await _ask_question(parent, "Revert your edits too?", text, ["Revert the file"])
    if choice and live_chat is tracker.live_chat:
        await tracker.undo_turn(turn, [path], force=True)


async def confirm_branch(parent: QWidget, tracker: ChangeTracker, parent_message_id: str) -> bool:
    """Offer to undo the turns that a branch after `parent_message_id` replaces.

    Return whether to start the branch. Raise `UsageError` if the undo is incomplete.
    """
    if not (tracker.undoable_turns and (live_chat := tracker.live_chat)):
        return True
    replaced = await tracker.app_context.changes.list_turns_after(live_chat.id, parent_message_id)
    if not (first_turn := min(replaced.intersection(tracker.undoable_turns), default=0)):
        return True
    turns = [turn for turn in tracker.undoable_turns if turn >= first_turn]
    text = (
        f"The file changes of {format_turns(turns)} are still in the workspace, and the model "
        f"will not see those calls on the new branch. {_SKIP_TEXT}"
    )
    choices = ["Keep the changes", "Undo and continue"]
    choice = await _ask_question(parent, "Undo the file changes first?", text, choices)
    if choice != "Undo and continue" or live_chat is not tracker.live_chat:
        return choice == "Keep the changes"
    if not (result := await tracker.undo_turn(first_turn)):
        raise UsageError(tracker.errors.get(first_turn, tracker.disabled_reason))
    if result.skipped:  # The new branch would hide the row that names the skipped files.
        skipped_text = format_file_count(len(result.skipped))
        raise UsageError(f"The undo skipped {skipped_text}, so no new branch was started.")
    return True


async def _find_later_turns(tracker: ChangeTracker, turn: int, path: str | None) -> list[int]:
    later_turns = [later_turn for later_turn in tracker.undoable_turns if later_turn > turn]
    if path is None or not (live_chat := tracker.live_chat):
        return later_turns
    list_changes = partial(tracker.app_context.changes.list_changes, live_chat.id)
    changes = [change for later_turn in later_turns for change in await list_changes(later_turn)]
    return [change.turn for change in changes if change.path == path and not change.is_undone]


async def _ask_question(parent: QWidget, title: str, text: str, choices: Sequence[str]) -> str:
    """Return the label of the clicked choice, or "" on Cancel. The last choice is primary."""
    dialog = configure_widget(QDialog(parent), windowTitle=title, minimumWidth=_DIALOG_WIDTH)
    labels = ["", *choices]
    buttons = (
        create_button(
            label or "Cancel",
            partial(dialog.done, index),
            style_class="primary" if label == choices[-1] else "",
        )
        for index, label in enumerate(labels)
    )
    heading, body = create_label(title, "heading"), create_label(text, wrap=True)
    dialog.setLayout(
        create_column(heading, body, create_row(None, *buttons), spacing=12, margins=20)
    )
    clicked_indexes = asyncio.Queue[int]()
    dialog.finished.connect(clicked_indexes.put_nowait)
    dialog.ensurePolished()
    dialog.resize(_DIALOG_WIDTH, dialog.heightForWidth(_DIALOG_WIDTH))
    open_dialog(dialog)
    return labels[await clicked_indexes.get()]
