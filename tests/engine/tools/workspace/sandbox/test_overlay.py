import errno
import os
import random
import shutil
import subprocess
import sys

import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.workspace.sandbox.overlay import Overlay, remove_stale_overlays
from tests.support.bubblewrap import (
    PAUSE,
    generate_commands,
    populate_workspace,
    require_sandbox,
    run_script,
    snapshot_tree,
)


@pytest.fixture
def root(workspace):
    require_sandbox("--overlay-src", "/usr/bin", "--tmp-overlay", "/tmp")
    populate_workspace(workspace)
    return workspace


@pytest.fixture
def staging_directory(tmp_path):
    return tmp_path / "previews"


@pytest.fixture
def preview_script(root, staging_directory):
    trials = []

    async def preview_script(script, *user_actions, mounts=()):
        async with await Overlay.create(root, staging_directory) as overlay:
            _, output = await run_script(root, script, overlay, mounts, user_actions)
        trial = await overlay.build_trial(
            output, lambda path: "protected" in path.name, lambda path: path.name != "secret"
        )
        trials.append(trial)
        return trial

    yield preview_script
    for trial in trials:
        trial.discard()


async def assert_apply_equals_direct_run(root, preview_script, script):
    subprocess.run(["cp", "-a", root, copy := root.with_name("copy")], check=True)  # noqa: ASYNC221
    before = snapshot_tree(root)
    trial = await preview_script(script)
    assert snapshot_tree(root) == before
    await run_script(copy, script)
    report = await trial.apply()
    assert snapshot_tree(root) == snapshot_tree(copy), script
    assert list(report.initial_stats) == trial.changed_paths
    return trial


@pytest.mark.parametrize("seed", [*range(40), 108])
async def test_preview_then_apply_equals_a_direct_run(root, preview_script, seed):
    script = "\n".join(f"({command})" for command in generate_commands(random.Random(seed), 25))
    await assert_apply_equals_direct_run(root, preview_script, script)


@pytest.mark.parametrize(
    "script",
    [
        "rm -r d; mkdir -p d/e; echo x > d/e/a",
        "rm -r d; echo x > d; rm a; mkdir a; echo x > a/b",
        "rm l; mkdir l; echo x > l/a",
        "rename a c; rename b a; rename c b",
        "ln a c; ln -f d/a b; echo x > h; ln h i; mkfifo j",
    ],
)
async def test_replacements_are_applied(root, preview_script, script):
    await assert_apply_equals_direct_run(root, preview_script, script)


async def test_read_only_entries_are_applied_and_discarded(root, preview_script, staging_directory):
    (root / "d").chmod(0o555)
    script = "chmod u+w d; rm d/a; chmod u-w d; mkdir h; echo x > h/a; chmod 0 h/a; chmod 500 h"
    (await assert_apply_equals_direct_run(root, preview_script, script)).discard()
    assert not any(staging_directory.iterdir())


async def test_directory_rename_keeps_inodes_and_attributes(root, preview_script):
    (root / "alias").hardlink_to(root / "d/e/a")
    (root / "d/e").chmod(0o750)
    inode = (root / "d/a").stat().st_ino
    trial = await assert_apply_equals_direct_run(root, preview_script, "rename d h")
    assert trial.output == ""
    assert "--- d/e/a\n+++ h/e/a\n\\ Renamed" in trial.diff and "deleted" not in trial.diff
    assert (root / "h/a").stat().st_ino == inode


async def test_diff_describes_every_kind_of_change(root, preview_script):
    (root / "secret").write_text("password\n")
    trial = await preview_script(
        "echo x >> a; rm b secret; chmod 755 d/a; touch d/e/a; printf '\\0' > c; ln -sfn g l; "
        "mkdir h; truncate -s 2M i; echo new > j; true >> d/e/b; chmod 700 ."
    )
    assert trial.diff.splitlines() == [
        *["--- .", "+++ .", "\\ Mode 755 to 700"],
        *["--- a", "+++ a", "@@ -1 +1,2 @@", " a", "+x"],
        *["--- b", "+++ (deleted)", "@@ -1 +0,0 @@", "-b"],
        *["--- (new file)", "+++ c", "\\ Binary or unreadable file, 1 byte"],
        *["--- d/a", "+++ d/a", "\\ Mode 644 to 755"],
        *["--- d/e/a", "+++ d/e/a", "\\ Only the modification time changed"],
        *["--- (new file)", "+++ h", "\\ Created a directory"],
        *["--- (new file)", "+++ i", "\\ Large file, 2,097,152 bytes"],
        *["--- (new file)", "+++ j", "@@ -0,0 +1 @@", "+new"],
        *["--- l", "+++ l", "\\ Removed a symbolic link to d", "\\ Created a symbolic link to g"],
        *["--- secret", "+++ (deleted)", "\\ Content withheld by the policy, 9 bytes"],
    ]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_git_commit_is_summarized_and_applied(root, preview_script):
    git = "git -c user.name=n -c user.email=e@example.com"
    await run_script(root, f"git init -qb main; git add .; {git} commit -qm first")
    trial = await preview_script(f"git mv d h && {git} commit -qm second")
    assert "\\ Changed refs/heads/main\n\\ Created 2 object files" in trial.diff
    await trial.apply()
    result = await run_script(root, "git fsck; git status -s; git log --format=%s")
    assert result == (0, "second\nfirst\n")


@pytest.mark.parametrize("is_during_run", [True, False])
@pytest.mark.parametrize(
    ("script", "user_script"),
    [
        ("echo x >> a", "echo user > a"),
        ("echo x >> a", "rm a"),
        ("rm a", "echo user > a"),
        ("echo x > c", "echo user > c"),
        ("rm -r d", "echo user > d/e/c"),
        ("rm -r d; mkdir d", "echo user > d/e/a"),
        ("rename d h", "echo user > d/a"),
        ("ln a c", "echo user > a"),
        ("echo x > d/c", "mv d ../outside; ln -s ../outside d"),
    ],
)
async def test_conflict_refuses_every_change(
    root, preview_script, script, user_script, is_during_run
):
    def edit_workspace():
        subprocess.run(user_script, shell=True, cwd=root, check=True)

    trial = await preview_script(
        f"rm b; {script}; {PAUSE}", edit_workspace if is_during_run else lambda: None
    )
    if not is_during_run:
        edit_workspace()
    before = snapshot_tree(root)
    with pytest.raises(ToolError, match="changed after it began"):
        await trial.apply()
    assert snapshot_tree(root) == before
    assert not (root.parent / "outside/c").exists()


async def test_unrelated_save_does_not_refuse(root, preview_script):
    trial = await preview_script(f"echo x > d/a; {PAUSE}", lambda: (root / "d/c").write_text("c"))
    await trial.apply()
    assert ((root / "d/a").read_text(), (root / "d/c").read_text()) == ("x\n", "c")


async def test_protected_path_is_never_changed(root, preview_script):
    trial = await preview_script("rm a; echo x > protected")
    assert trial.diff.startswith("This preview cannot be applied: it changes a protected path")
    with pytest.raises(ToolError, match="protected path: protected"):
        await trial.apply()
    assert (root / "a").exists() and not (root / "protected").exists()


async def test_mount_points_are_neither_changes_nor_moved(root, preview_script):
    mounts = ["--tmpfs", root / "h/protected", "--ro-bind", "/dev/null", root / "d/e/a"]
    trial = await preview_script("rename d c", mounts=mounts)
    assert (trial.diff, trial.output) == ("", "Invalid cross-device link\n")


@pytest.mark.parametrize("script", ["echo x >> a", "mv a c; echo x >> c"])
async def test_write_that_would_separate_hard_links_is_refused(root, preview_script, script):
    (root / "alias").hardlink_to(root / "a")
    with pytest.raises(ToolError, match="separate a from other hard links"):
        await (await preview_script(script)).apply()


@pytest.mark.parametrize("script", ["sed -i s/a/x/ a", "chmod 600 a", "cp -p a c; rm a", "ln a c"])
async def test_other_changes_to_hard_links_are_applied(root, preview_script, script):
    (root / "alias").hardlink_to(root / "a")
    await assert_apply_equals_direct_run(root, preview_script, script)


async def test_failed_apply_is_rolled_back(root, preview_script, monkeypatch):
    before = snapshot_tree(root)
    trial = await preview_script("echo x > a; rm b; mv d h; chmod 700 g; mkdir z")
    make_directory = os.mkdir

    def fail_on_last_directory(name, *arguments, **options):
        if name == "z":
            raise OSError(errno.ENOSPC, "No space left on device")
        make_directory(name, *arguments, **options)

    monkeypatch.setattr(os, "mkdir", fail_on_last_directory)
    with pytest.raises(ToolError, match="No space left"):
        await trial.apply()
    assert snapshot_tree(root) == before


async def test_crashed_preview_is_removed_and_live_preview_is_kept(
    root, preview_script, staging_directory
):
    before = snapshot_tree(root)
    trial = await preview_script("rm a")
    code = f"""
import asyncio, os, pathlib
from {Overlay.__module__} import Overlay
async def main():
    overlay = await Overlay.create(*map(pathlib.Path, {[str(root), str(staging_directory)]}))
    (overlay.upper_directory / "c").write_text("x")
    trial = await overlay.build_trial("", lambda _: False, lambda _: True)
    os.rename = lambda *_, **__: os._exit(9)
    await trial.apply()
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9  # noqa: ASYNC221
    assert len(list(staging_directory.iterdir())) == 2 and snapshot_tree(root) != before
    remove_stale_overlays(staging_directory)
    (directory,) = staging_directory.iterdir()
    assert snapshot_tree(root) == before and directory.stat().st_mode & 0o077 == 0
    trial.discard()
    assert not any(staging_directory.iterdir())
    with pytest.raises(ToolError, match="already discarded"):
        await trial.apply()
