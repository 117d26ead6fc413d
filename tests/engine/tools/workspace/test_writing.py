import asyncio
import os
import threading
from contextlib import asynccontextmanager

import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.environment import WorkspaceState
from tests.engine.tools.workspace.file_tools import FileTools

CALLS = [("write", {"content": "new\n"}), ("edit", {"old": "old", "new": "new"})]


class ObservingCheckpointer:
    """Records the content of the file on entry and on exit."""

    def __init__(self, error=None):
        self.contents = []
        self._error = error

    @asynccontextmanager
    async def record_write(self, call_id, root, paths):
        if self._error:
            raise self._error
        self.contents.append(paths[0].read_text())
        try:
            yield
        finally:
            self.contents.append(paths[0].read_text())

    async def describe_write_gaps(self, root, paths):
        return [f"No copy of {paths[0].name}."]


@pytest.fixture
def file(workspace):
    (workspace / "sub").mkdir()
    (path := workspace / "sub/a").write_text("old\n")
    return path


@pytest.fixture
def run_during_sync(monkeypatch):
    """Run an action after a write's checks, while its temporary file is synced."""
    return lambda action: monkeypatch.setattr(os, "fsync", lambda _: action())


@pytest.mark.parametrize(("name", "args"), CALLS)
async def test_write_verifies_approved_precondition(workspace, file, name, args):
    files = FileTools(workspace)
    preview = await files.preview(name, path="sub/a", **args)
    (workspace / "b").write_text("old\n")
    file.write_text("old\nuser\n")
    for path in ("sub/a", "b"):
        with pytest.raises(ToolError, match="changed after this write was approved"):
            await files.run(name, preview, path=path, **args)
    file.write_text("old\n")
    await files.run(name, preview, path="sub/a", **args)
    assert file.read_text() == "new\n"


async def test_approval_of_new_file_does_not_cover_empty_file(workspace):
    files = FileTools(workspace)
    preview = await files.preview("write", path="a", content="x")
    (workspace / "a").touch()
    with pytest.raises(ToolError, match="changed after"):
        await files.run("write", preview, path="a", content="x")


@pytest.mark.parametrize("name", ["a", "new"])
async def test_save_during_write_is_kept(workspace, file, run_during_sync, name):
    run_during_sync(lambda: file.with_name(name).write_text("usr\n"))
    with pytest.raises(ToolError, match="changed just before the write"):
        await FileTools(workspace).run("write", path=f"sub/{name}", content="x")
    assert file.with_name(name).read_text() == "usr\n"
    assert {path.name for path in file.parent.iterdir()} == {"a", name}


@pytest.mark.parametrize("name", ["a", "new", "directory/new"])
@pytest.mark.parametrize("swap", ["link", "move"])
@pytest.mark.parametrize("stage", ["checkpoint", "sync"])
async def test_swapped_directory_is_not_followed(
    workspace, tmp_path, file, run_during_sync, name, swap, stage
):
    outside = tmp_path / "outside"

    def swap_directory():
        if swap == "link":
            outside.mkdir()
            (outside / "a").write_text("old\n")
        file.parent.rename(outside if swap == "move" else workspace / "moved")
        file.parent.symlink_to(outside)

    class SwappingCheckpointer:
        @asynccontextmanager
        async def record_write(self, call_id, root, paths):
            swap_directory() if stage == "checkpoint" else run_during_sync(swap_directory)
            yield

    files = FileTools(workspace, state=WorkspaceState(checkpoints=SwappingCheckpointer()))
    with pytest.raises(ToolError):
        await files.run("write", path=f"sub/{name}", content="x")
    assert {p.name: p.read_text() for p in outside.rglob("*") if p.is_file()} == {"a": "old\n"}


@pytest.mark.parametrize("create_link", ["symlink_to", "hardlink_to"])
async def test_file_swapped_for_link_is_not_written(
    workspace, tmp_path, file, run_during_sync, create_link
):
    (outside := tmp_path / "outside").write_text("old\n")
    run_during_sync(lambda: (file.unlink(), getattr(file, create_link)(outside)))
    with pytest.raises(ToolError):
        await FileTools(workspace).run("write", path="sub/a", content="x")
    assert (file.samefile(outside), outside.read_text()) == (True, "old\n")


@pytest.mark.parametrize(("name", "args"), CALLS)
@pytest.mark.parametrize("link_name", ["b", "../outside"])
async def test_hard_linked_file_is_refused(workspace, file, name, args, link_name):
    (link := workspace / link_name).hardlink_to(file)
    files = FileTools(workspace)
    for call in (files.preview, files.run):
        with pytest.raises(ToolError, match="has 2 hard links"):
            await call(name, path="sub/a", **args)
    assert (link.samefile(file), link.read_text()) == (True, "old\n")


async def test_new_file_has_one_link_and_default_mode(workspace):
    (workspace / "reference").touch()
    await FileTools(workspace).run("write", path="a", content="x")
    status = (workspace / "a").stat()
    assert (status.st_nlink, status.st_mode) == (1, (workspace / "reference").stat().st_mode)


@pytest.mark.parametrize(("name", "args"), CALLS)
async def test_only_write_takes_checkpoint_and_preview_shows_gaps(workspace, file, name, args):
    checkpointer = ObservingCheckpointer()
    files = FileTools(workspace, state=WorkspaceState(checkpoints=checkpointer))
    assert (await files.preview(name, path="sub/a", **args)).warnings == ("No copy of a.",)
    await files.run(name, path="sub/a", **args)
    assert checkpointer.contents == ["old\n", "new\n"]


async def test_failed_checkpoint_stops_write(workspace, file):
    state = WorkspaceState(checkpoints=ObservingCheckpointer(ToolError("No space left")))
    with pytest.raises(ToolError, match="No space left"):
        await FileTools(workspace, state=state).run("write", path="sub/a", content="x")
    assert file.read_text() == "old\n"


async def test_cancelled_write_finishes_inside_checkpoint(workspace, file, run_during_sync):
    started, resumed = threading.Event(), threading.Event()
    run_during_sync(lambda: (started.set(), resumed.wait()))
    checkpointer = ObservingCheckpointer()
    files = FileTools(workspace, state=WorkspaceState(checkpoints=checkpointer))
    task = asyncio.create_task(files.run("write", path="sub/a", content="new\n"))
    await asyncio.to_thread(started.wait)
    task.cancel()
    await asyncio.sleep(0)
    resumed.set()
    await asyncio.wait([task])
    assert (task.cancelled(), checkpointer.contents) == (True, ["old\n", "new\n"])
