"""Identifies the notice of an undo or a redo by its text, which an imported trace also has."""

import re

_RESTORE_NOTICE = re.compile(r"The user (undid|reapplied) file changes of (turns? \d+(?: to \d+)?)")


def parse_restore_notice(text: str) -> tuple[str, str] | None:
    """Return the operation and its turns, such as `("redo", "turn 2")`, or `None`."""
    match = _RESTORE_NOTICE.match(text)
    return match and ("undo" if match[1] == "undid" else "redo", match[2])


def format_notice_title(text: str) -> str:
    restore = parse_restore_notice(text)
    return "Notice for the model" + (": {} of {}".format(*restore) if restore else "")
