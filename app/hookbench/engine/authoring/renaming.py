"""Renames a function together with the runs that the journal stores under its path."""

import asyncio
from dataclasses import dataclass

from hookbench.engine.errors import JournalError
from hookbench.engine.journal.store import Journal
from hookbench.engine.prompts.editing import file_operations
from hookbench.engine.prompts.loader import FunctionFiles


@dataclass(frozen=True, slots=True)
class RenameResult:
    files: FunctionFiles
    warning: str = ""
    """Set if the files were renamed, but the journal could not be updated."""


async def rename_function(journal: Journal, files: FunctionFiles, name: str) -> RenameResult:
    """Rename `files` to `name`, and move the function's stored runs to the new path.

    A journal error becomes a warning, since the caller must still follow the renamed files.
    """
    renamed = await asyncio.to_thread(file_operations.rename_function, files, name)
    try:
        journal.update_prompt_path(str(files.function_path), str(renamed.function_path))
    except JournalError as error:
        return RenameResult(renamed, f"Renamed {files.name} to {name}, but not its runs. {error}")
    return RenameResult(renamed)
