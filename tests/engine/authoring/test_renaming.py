import pytest

from hookbench.engine.authoring.renaming import rename_function
from hookbench.engine.errors import JournalError, UsageError


def count_conversations(workbench, files):
    return len(workbench.journal.list_conversations(str(files.function_path)))


async def test_rename_moves_files_and_runs(workbench, chat, greet):
    result = await rename_function(workbench.journal, greet.files, "Welcome")
    assert (result.files.prompt.read_text(), result.warning) == ("Say {{$word}}", "")
    assert count_conversations(workbench, result.files) == 1
    assert count_conversations(workbench, greet.files) == 0


async def test_rejected_rename_leaves_runs_unchanged(workbench, chat, greet):
    with pytest.raises(UsageError):
        await rename_function(workbench.journal, greet.files, "not a name")
    assert count_conversations(workbench, greet.files) == 1


async def test_rename_returns_new_files_when_journal_fails(workbench, greet, monkeypatch):
    def raise_journal_error(*_):
        raise JournalError("The disk is full.")

    monkeypatch.setattr(workbench.journal, "update_prompt_path", raise_journal_error)
    result = await rename_function(workbench.journal, greet.files, "Welcome")
    assert result.files.prompt.exists()
    assert result.warning == "Renamed Greet to Welcome, but not its runs. The disk is full."
