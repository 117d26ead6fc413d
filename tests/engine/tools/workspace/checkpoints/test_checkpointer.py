import asyncio
import sqlite3
from contextlib import closing

import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.home import Home
from hookbench.engine.journal.deletion import delete_in_batches
from hookbench.engine.tools.workspace.checkpoints import collection, file_state, limits, store
from hookbench.engine.tools.workspace.checkpoints.file_versions import StoredFileVersions
from hookbench.engine.tools.workspace.sandbox.write_report import FileStat, WriteReport
from tests.support.checkpoints import RecordedConversation, get_skip_reasons, read_tree, run_shell


def read_data_directory(home):
    return b"".join(path.read_bytes() for path in home.root.rglob("*") if path.is_file())


async def test_write_covers_its_new_directories(conversation, workspace):
    expected, path = read_tree(workspace), workspace / "a/b/c"
    async with (
        conversation.open_turn(),
        conversation.checkpointer.record_write("1", workspace, [path]),
    ):
        run_shell(workspace, "mkdir -p a/b; echo 1 > a/b/c")
    assert await conversation.list_changes() == {"a/b/c": "created"}
    assert not (await conversation.history.undo()).unverified
    assert read_tree(workspace) == expected


async def test_refused_write_does_not_record_the_users_save(conversation, workspace):
    async with conversation.open_turn():
        with pytest.raises(ToolError):  # noqa: PT012
            async with conversation.checkpointer.record_write("1", workspace, [workspace / "a"]):
                run_shell(workspace, "echo user > a")
                raise ToolError("a changed")
    assert await conversation.list_changes() == {}


async def test_report_separates_the_users_saves(conversation, workspace):
    run_shell(workspace, "touch command user both")
    async with conversation.open_turn(), conversation.record_command() as writes:
        run_shell(workspace, "echo user | tee user both created")
        stats = {
            name: FileStat.from_stat((workspace / name).lstat()) for name in ("command", "both")
        }
        run_shell(workspace, "echo command | tee -a command both")
        writes.report = WriteReport(stats)
    result = await conversation.history.undo()
    assert (result.restored, list(get_skip_reasons(result))) == (["command"], ["both"])
    assert (workspace / "user").read_text() == (workspace / "created").read_text() == "user\n"


async def test_save_during_an_unmonitored_command_is_recoverable(conversation, workspace):
    [warning] = await conversation.checkpointer.describe_command_gaps(workspace, is_monitored=False)
    assert "Redo" in warning
    await conversation.run_turn("echo user > notes")
    assert (await conversation.history.undo()).unverified == ["notes"]
    await conversation.history.redo(paths=["notes"])
    assert (workspace / "notes").read_text() == "user\n"


async def test_cancelled_command_is_undoable(conversation, workspace):
    started = asyncio.Event()

    async def run_forever():
        async with conversation.record_command():
            run_shell(workspace, "touch a")
            started.set()
            await asyncio.Event().wait()

    async with conversation.open_turn():
        task = asyncio.create_task(run_forever())
        await asyncio.wait_for(started.wait(), 60)
        assert await conversation.list_changes() == {}
        while task.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0)
    assert task.cancelled() and (await conversation.history.undo()).restored == ["a"]


async def test_write_within_one_timestamp_tick_is_detected(conversation, workspace, monkeypatch):
    """The file system is simulated: every timestamp is the same whole second in the future."""

    class CoarseStat:
        st_mtime_ns = st_ctime_ns = 2**33 * 10**9

        def __init__(self, result):
            self._result = result

        def __getattr__(self, name):
            return getattr(self._result, name)

    for name in ("lstat", "fstat"):
        original = getattr(file_state.os, name)
        monkeypatch.setattr(f"os.{name}", lambda *a, f=original, **k: CoarseStat(f(*a, **k)))
    run_shell(workspace, "echo 1 > a")
    await conversation.run_turn("echo 2 > a")
    assert await conversation.list_changes() == {"a": "modified"}


@pytest.mark.parametrize("limit", ["file", "tree"])
async def test_uncovered_file_is_announced_and_never_deleted(
    conversation, workspace, monkeypatch, home, limit
):
    monkeypatch.setattr(
        *((file_state, "MAX_FILE_BYTES") if limit == "file" else (limits, "MAX_TREE_BYTES")), 100
    )
    run_shell(workspace, "seq 100 > large; echo 1 > small; mkdir .git")
    warnings = await conversation.checkpointer.describe_command_gaps(workspace, is_monitored=True)
    assert warnings[0].startswith('Undo cannot restore "large"') and ".git" in warnings[1]
    assert not home.checkpoints.exists()
    await conversation.run_turn("mv large moved; rm small")
    result = await conversation.history.undo()
    assert (result.restored, list(get_skip_reasons(result))) == (["small"], ["large", "moved"])
    assert (workspace / "moved").exists()


async def test_directories_beyond_the_entry_limit_are_not_deleted(
    conversation, workspace, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_ENTRY_COUNT", 2)
    run_shell(workspace, "mkdir d; touch a b d/c")
    [warning] = await conversation.checkpointer.describe_command_gaps(workspace, is_monitored=True)
    assert '"d/"' in warning
    await conversation.run_turn("rm a b")
    assert await conversation.list_changes() == {"a": "deleted", "b": "deleted"}


async def test_full_disk_prevents_the_command_or_defers_its_record(
    conversation, workspace, monkeypatch
):
    prepare_database = store._prepare_database

    def limit_database_size(db, directory):
        prepare_database(db, directory)
        db.execute("PRAGMA max_page_count = 1")

    async with conversation.open_turn():
        async with conversation.record_command():
            run_shell(workspace, "head -c 100000 /dev/urandom > a")
            monkeypatch.setattr(store, "_prepare_database", limit_database_size)
        with pytest.raises(ToolError, match="disk is full"):
            await conversation.run_command("touch b")
    monkeypatch.setattr(store, "_prepare_database", prepare_database)
    assert (await conversation.history.undo()).restored == ["a"]
    assert not list(workspace.iterdir())


async def test_newer_format_is_refused(conversation, home):
    await conversation.run_turn("touch a")
    with closing(sqlite3.connect(store.get_database_path(home.checkpoints))) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(ToolError, match="upgrade Hookbench"):
        await conversation.run_command("true")


async def test_data_directory_in_the_workspace_is_excluded(workspace):
    with closing(RecordedConversation(Home(workspace / "data"), workspace)) as conversation:
        await conversation.run_turn("touch a data/b")
        assert await conversation.list_changes() == {"a": "created"}


async def test_deletion_keeps_only_other_conversations_content(conversation, workspace, home):
    with closing(RecordedConversation(home, workspace)) as other:
        await other.run_turn("echo kept-text > a")
        await conversation.run_turn("echo deleted-text > b")
        assert (await other.history.undo()).restored == ["a"]
        assert b"deleted-text" in read_data_directory(home)
        await delete_in_batches(conversation.journal, conversation.id)
        assert b"deleted-text" not in read_data_directory(home)
        assert (await other.history.redo()).restored == ["a"]
        other.journal.delete_conversations(other.id)
    assert not store.has_store(home.checkpoints)


async def test_collection_keeps_a_running_commands_checkpoint(conversation, workspace, home):
    run_shell(workspace, "echo replaced-text > a")
    await conversation.run_turn("true")
    run_shell(workspace, "echo current > a")
    async with conversation.open_turn(), conversation.record_command():
        run_shell(workspace, "rm a")
        collection.collect_if_idle(home.checkpoints)
    assert b"replaced-text" not in read_data_directory(home)
    await conversation.history.undo()
    assert (workspace / "a").read_text() == "current\n"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo 2 > a", "-1\n+2"),
        ("rm a", "-1"),
        ("chmod 755 a", "Mode 644 to 755"),
        ("printf '\\0' > a", "Binary file, 2 bytes to 1 byte"),
        ("printf 'caf\\351' > a", "+caf\\xe9"),
        ("ln -sf b a", 'From file to symbolic link to "b"'),
        ("mkdir d", "New directory"),
        ("echo password=Xk29fjQ7pLm3 > .env", "+password=[masked:"),
    ],
)
async def test_diff_describes_the_change(conversation, workspace, script, expected):
    run_shell(workspace, "echo 1 > a; chmod 644 a")
    await conversation.run_turn(script)
    [change] = await conversation.history.list_changes()
    diff = await conversation.history.load_diff(change)
    assert expected in "\n".join([diff.text, *diff.notes])


def test_file_versions_persist_after_a_truncated_line(tmp_path):
    versions = StoredFileVersions(tmp_path)
    versions.select_conversation("id")
    versions.update({"/a": "1", "/b\udcff": "2"})
    with (tmp_path / "id.jsonl").open("a") as file:
        file.write('\n["/c", ')
    del versions["/a"]
    versions.select_conversation("id")
    assert dict(versions) == {"/b\udcff": "2"}


async def test_file_that_the_user_saved_and_the_command_deleted_is_restored(
    conversation, workspace
):
    run_shell(workspace, "echo 1 > a")
    async with conversation.open_turn(), conversation.record_command() as writes:
        run_shell(workspace, "echo user >> a")
        writes.report = WriteReport({"a": FileStat.from_stat((workspace / "a").lstat())})
        run_shell(workspace, "rm a")
    assert (await conversation.history.undo()).restored == ["a"]
