import asyncio
import os
import platform
import random
import shutil
import stat
import struct
import subprocess
import sys

import psutil
import pytest

from hookbench.engine.tools.workspace.sandbox.write_monitor import WriteMonitor
from hookbench.engine.tools.workspace.sandbox.write_report import FileStat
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
    require_sandbox()
    populate_workspace(workspace)
    return workspace


def scan_stats(root):
    return {name: FileStat.from_stat((root / name).lstat()) for name in snapshot_tree(root)}


async def monitor_script(root, script, *user_actions, mounts=()):
    """Return the paths that the script changed, and those of them that the user also wrote."""
    checkpoint = scan_stats(root) | {".": FileStat.from_stat(root.lstat())}

    def matches_checkpoint(path, current):
        expected = checkpoint.get(path)
        if expected and current and stat.S_ISDIR(expected.mode):
            return expected[:2] == current[:2]
        return expected == current

    async with WriteMonitor(root) as monitor:
        await run_script(root, script, monitor, mounts, user_actions)
    assert monitor.report.incomplete_reason == ""
    return set(monitor.report.initial_stats), monitor.report.find_shared_paths(matches_checkpoint)


def save_in_place(path):
    path.write_text("saved by the user\n")


def save_atomically(path):
    save_in_place(temporary_path := path.with_name("editor.tmp"))
    temporary_path.replace(path)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat a d/a; ls -R; echo x > /tmp/a; echo x > /dev/null", ""),
        ("echo x > a; echo y >> a; echo z > c", "a c"),
        ("rm a; rmdir d; rm missing; mkdir g; echo x > missing/a", "a"),
        ("mkdir -p h/i; ln -s a h/i/j; mkfifo h/k", "h h/i h/i/j h/k"),
        ("chmod 600 a; touch b; truncate -s 0 d/a; chmod 755 .", "a b d/a ."),
        ("echo x > l/a; echo x > g/b", "d/a a"),
        ("ln -s $PWD/d /tmp/d; cd /tmp; echo x > d/e/../a", "d/a"),
        ("exec 3< a; echo x > /dev/fd/3; cd d; echo x > /proc/self/cwd/a", "a d/a"),
        ("mv d/e h; echo x > h/a", "d/e d/e/a d/e/b h h/a h/b"),
        ("exec 3> c; mv c h; echo x >&3; exec 4> c; rm c; echo x >&4", "c h"),
        ("mv a /tmp/a; mv /tmp/a c", "a c"),
        ("ln a c; rm a; echo x >> c", "a c"),
        ("echo x > \"$(printf 'c\\377\\nd')\"", None),
    ],
)
async def test_report_lists_exactly_the_changed_paths(root, script, expected):
    expected_paths = {"c\udcff\nd"} if expected is None else set(expected.split())
    assert await monitor_script(root, script) == (expected_paths, set())


@pytest.mark.parametrize("save", [save_in_place, save_atomically, os.unlink])
@pytest.mark.parametrize(
    ("script", "saved_path", "changed", "shared"),
    [
        (f"echo x > a; {PAUSE}", "b", "a", ""),
        (f"cat b; rmdir b; mv missing b; set -C; true > b; {PAUSE}; echo x > c", "b", "c", ""),
        (f"{PAUSE}; echo x >> a", "a", "a", "a"),
        (f"echo x >> a; {PAUSE}", "a", "a", "a"),
        (f"exec 3>> a; echo x >&3; {PAUSE}", "a", "a", "a"),
        (f"echo x > c; {PAUSE}; echo y >> c", "c", "c", "c"),
        (f"chmod 600 a; {PAUSE}", "a", "a", "a"),
        (f"mv d/e h; {PAUSE}", "h/a", "d/e d/e/a d/e/b h h/a h/b", "h/a"),
    ],
)
async def test_users_save_is_attributed(root, save, script, saved_path, changed, shared):
    result = await monitor_script(root, script, lambda: save(root / saved_path))
    assert result == (set(changed.split()), set(shared.split()))


@pytest.mark.parametrize("save", [save_in_place, save_atomically])
@pytest.mark.parametrize("prefix", ["true", "echo x >> d/e/a"])
async def test_users_save_is_followed_through_renames(root, save, prefix):
    script = f"{prefix}; {PAUSE}; mv d h; mv h/e/a c"
    _, shared = await monitor_script(root, script, lambda: save(root / "d/e/a"))
    assert shared - {"h/e/a"} == {"d/e/a", "c"}


async def test_users_directory_rename_makes_its_entries_shared(root):
    result = await monitor_script(
        root, f"echo x > d/e/a; {PAUSE}; echo x > h/e/b", lambda: (root / "d").rename(root / "h")
    )
    assert result == ({"d/e/a", "h/e/b"}, {"d/e/a", "h/e/b"})


async def test_write_through_a_hard_link_changes_every_name(root):
    (root / "g/alias").hardlink_to(root / "a")
    assert await monitor_script(root, "echo x >> a") == ({"a", "g/alias"}, set())
    _, shared = await monitor_script(
        root, f"echo x >> a; {PAUSE}", lambda: save_in_place(root / "g/alias")
    )
    assert shared == {"a", "g/alias"}


async def test_users_save_through_another_hard_link_is_detected(root):
    _, shared = await monitor_script(
        root, f"ln a c; {PAUSE}; rm a", lambda: save_in_place(root / "a")
    )
    assert shared == {"a", "c"}
    (root / "g/alias").hardlink_to(root / "b")
    _, shared = await monitor_script(
        root, f"mv b h; {PAUSE}", lambda: save_in_place(root / "g/alias")
    )
    assert shared == {"h"}


async def test_write_to_a_mount_point_does_not_hide_the_users_save(root):
    mounts = ["--ro-bind", root / "a", root / "a", "--dev-bind", "/dev/null", root / "b"]
    result = await monitor_script(
        root,
        f"true > a; true > b; {PAUSE}",
        lambda: [save_in_place(root / name) for name in "ab"],
        mounts=mounts,
    )
    assert result == (set(), set())


async def test_parallel_writers_are_not_mistaken_for_the_user(root):
    script = "for i in 1 2 3 4; do (for j in $(seq 20); do mkdir -p h/$j/k; echo x >> h/$j/k/a; "
    changed, shared = await monitor_script(root, script + "done) & done; wait")
    assert (len(changed), shared) == (61, set())


@pytest.mark.parametrize("seed", range(25))
async def test_random_script_with_a_concurrent_save(root, seed):
    generator = random.Random(seed)
    commands = [f"({command})" for command in generate_commands(generator, 20)]
    before = snapshot_tree(root)
    changed, shared = await monitor_script(root, "\n".join(commands[:10]))
    after = snapshot_tree(root)
    differing = {p for p in before | after if before.get(p, ())[:2] != after.get(p, ())[:2]}
    assert differing <= changed and not shared

    def save_random_file():
        names = [name for name, entry in snapshot_tree(root).items() if type(entry[1]) is bytes]
        generator.choice([save_in_place, save_atomically])(
            root / generator.choice(sorted(names) or ["new"])
        )

    # A copy of the user's file is the command's own. `sed -i` copies a symbolic link's target.
    commands = [command for command in commands[10:] if "test -f" not in command]
    commands.insert(generator.randrange(len(commands) + 1), PAUSE)
    changed, shared = await monitor_script(root, "\n".join(commands), save_random_file)
    saved = {name for name, entry in snapshot_tree(root).items() if "user" in str(entry[1])}
    assert saved & changed <= shared, commands


async def test_command_keeps_its_environment_signals_and_exit_code(root, monkeypatch):
    monkeypatch.setenv("LC_CTYPE", "C")
    script = "env; grep SigIgn /proc/self/status; ls /proc/self/fd; exit 7"
    async with WriteMonitor(root) as monitor:
        result = await run_script(root, script, monitor)
    assert result == await run_script(root, script)


async def test_cancelled_command_is_reported(root):
    monitor = WriteMonitor(root)

    async def run_command():
        async with monitor:
            await run_script(root, f"rm a; {PAUSE}; sleep 60", monitor, (), [task.cancel])

    task = asyncio.create_task(run_command())
    await asyncio.wait([task])
    assert monitor.report.final_stats == {"a": None}


async def test_killed_supervisor_does_not_hang_the_command(root):
    def kill_supervisor():
        for process in psutil.Process().children():
            if "supervisor.server" in " ".join(process.cmdline()):
                process.kill()

    async with WriteMonitor(root) as monitor:
        _, output = await run_script(root, f"{PAUSE}; rm a", monitor, (), [kill_supervisor])
    assert "not implemented" in output
    assert monitor.report.incomplete_reason == "the supervisor exited with status -9"


async def test_command_runs_if_the_supervisor_cannot_start(root, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/missing")
    async with WriteMonitor(root) as monitor:
        assert await run_script(root, "rm a", monitor) == (0, "")
    assert "cannot start" in monitor.report.incomplete_reason


async def test_command_runs_if_the_filter_cannot_be_installed(root):
    async with WriteMonitor(root) as outer, WriteMonitor(root) as inner:
        arguments = outer.wrap_arguments(inner.wrap_arguments(["rm", str(root / "a")]))
        process = await asyncio.create_subprocess_exec(
            *arguments, pass_fds=outer.pass_fds + inner.pass_fds
        )
        assert await process.wait() == 0
    assert inner.report.incomplete_reason.startswith("seccomp failed")


async def test_report_is_empty_if_no_command_starts(root):
    async with WriteMonitor(root) as monitor:
        pass
    assert (monitor.report.initial_stats, monitor.report.incomplete_reason) == ({}, "")


async def test_io_uring_is_unavailable(root):
    async with WriteMonitor(root) as monitor:
        result = await run_script(root, "perl -e 'syscall 425, 1, 0; print $! + 0'", monitor)
    assert result == (0, "38")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is for i386")
async def test_32_bit_program_makes_the_report_incomplete(root):
    code = bytes.fromhex("b8fc000000 31db cd80")  # exit_group(0)
    address, size = 0x8048000, 84 + len(code)
    header = b"\x7fELF\1\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIIIIIHHHHHH", 2, 3, 1, address + 84, 52, 0, 0, 52, 32, 1, 0, 0, 0)
    segment = struct.pack("<8I", 1, 0, address, address, size, size, 5, 4096)
    (root / "program").write_bytes(header + segment + code)
    (root / "program").chmod(0o755)
    async with WriteMonitor(root) as monitor:
        exit_code, _ = await run_script(root, "./program && rm a", monitor)
    if exit_code and (root / "a").exists() and not monitor.report.incomplete_reason:
        pytest.skip("the kernel does not run 32-bit programs")
    assert (exit_code, monitor.report.incomplete_reason) == (0, "the command ran a 32-bit program")


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="already an ordinary user")
def test_monitor_and_overlay_work_as_an_ordinary_user():
    # A virtual environment's link to the interpreter may lead through root's home directory.
    python = os.path.realpath(sys.executable)
    prefix = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", python]
    search_path = os.pathsep.join(sys.path)
    options = {"env": {"PATH": os.environ["PATH"], "PYTHONPATH": search_path}, "text": True}
    probe = [*prefix, "-c", f"import pytest, hookbench; open({__file__!r})"]
    if not shutil.which("setpriv") or subprocess.run(probe, **options).returncode:
        pytest.skip("the user nobody cannot read this checkout")
    paths = [__file__, __file__.replace("test_write_monitor", "test_overlay")]
    selection = "followed_through_renames or directory_rename or read_only or mount_point"
    arguments = ["-m", "pytest", "-p", "no:cacheprovider", "-k", selection, *paths]
    result = subprocess.run([*prefix, *arguments], capture_output=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
