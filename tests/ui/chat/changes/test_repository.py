"""A whole turn in a git repository, with the default policy, while the user edits some files."""

import shutil
import subprocess

import pytest

from hookbench.ui.chat.transcript.rows import ChangesRow
from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import wait_until
from tests.support.window_changes import (
    enable_shell,
    get_listed_files,
    make_command_response,
    make_write_response,
    reveal_row,
    wait_for_review,
)

COMMAND = (
    "mkdir docs && mv guide.md docs/ && rm old.txt && chmod 755 run.sh && ln -sfn app.py latest"
    r" && printf '\0\2' > logo.bin && echo agent >> notes.txt"
)


def read_tree(root):
    """Return the mode, and the bytes or the link target, of every path outside `.git`."""

    def read_content(path):
        if path.is_symlink():
            return path.readlink()
        return path.read_bytes() if path.is_file() else None

    paths = (path for path in root.rglob("*") if ".git" not in path.relative_to(root).parts)
    return {str(p.relative_to(root)): (p.lstat().st_mode, read_content(p)) for p in paths}


def run_git(repository, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=repository, check=True, capture_output=True).stdout


@pytest.fixture
def repository(workspace):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    for name in ("guide.md", "old.txt", "run.sh", "notes.txt"):
        (workspace / name).write_text(f"{name}\n")
    (workspace / "app.py").write_bytes(b"limit = 1\r\n")
    (workspace / "logo.bin").write_bytes(b"\0\1")
    (workspace / "latest").symlink_to("old.txt")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run_git(workspace, *arguments)
    return workspace


async def test_undo_restores_repository_except_for_user_edits(
    launch_window, default_settings, home, server, repository
):
    enable_shell(home)
    original_tree = read_tree(repository)
    server.queue_responses(
        make_tool_call_response("files.read", path="app.py"),
        make_tool_call_response("files.edit", path="app.py", old="1", new="2"),
        make_write_response("src/new.py"),
        make_write_response("plan.md"),
        make_command_response(COMMAND),
        make_text_response("Done."),
    )
    async with launch_window() as user:
        await user.send_message("Reorganize the project")
        for finished_count in range(2, 6):
            if finished_count == 5:
                await user.wait_for_approval()
                (repository / "plan.md").write_text("edited during the turn\n")
            await user.click_widget("Allow once")
            await wait_until(lambda n=finished_count: [s for _, s in user.calls].count("ok") == n)
        widget = await reveal_row(user, ChangesRow)
        (repository / "notes.txt").write_text("edited after the turn\n")

        await user.click_widget("Review the file changes")
        dialog = await wait_for_review()
        await wait_until(lambda: dialog.conflict_banner.text)
        assert get_listed_files(dialog) == {
            **dict.fromkeys(["docs/guide.md", "src/new.py"], "created"),
            **dict.fromkeys(["notes.txt", "plan.md"], "conflict"),
            **dict.fromkeys(["app.py", "latest", "logo.bin", "run.sh"], "modified"),
            **dict.fromkeys(["guide.md", "old.txt"], "deleted"),
        }
        pane = dialog.file_pane
        for path, expected_text in {
            "app.py": "+limit = 2",
            "old.txt": "-old.txt",
            "notes.txt": "+agent",
            "logo.bin": "Binary",
            "run.sh": "755",
            "latest": "app.py",
        }.items():
            await user.click_item("Changed files", path)
            await wait_until(
                lambda t=expected_text: t in pane.diff_view.text + pane.notes_label.text()
            )
        await user.click_widget("Undo all files")
        await wait_until(lambda: get_listed_files(dialog)["plan.md"] == "skipped")
        await user.click_widget("Close")

        restored_line, heading, *skipped_lines = widget.report.text.splitlines()
        assert restored_line.startswith("Undo restored 6 files: ")
        assert restored_line.endswith("; removed 2 files: docs/guide.md, src/new.py")
        assert heading == "Skipped 2 files:"
        assert [line.partition(":")[0] for line in skipped_lines[:2]] == ["notes.txt", "plan.md"]

    tree = read_tree(repository)
    assert tree.pop("plan.md")[1] == b"edited during the turn\n"
    assert tree.pop("notes.txt")[1] == b"edited after the turn\n"
    del original_tree["notes.txt"]
    assert tree == original_tree
    assert run_git(repository, "status", "--porcelain") == b" M notes.txt\n?? plan.md\n"
