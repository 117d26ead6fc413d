"""Runs shell scripts in a minimal bubblewrap sandbox, and generates random ones."""

import asyncio
import os
import shutil
import stat
import subprocess
from collections import defaultdict
from functools import cache

import pytest

PAUSE = "{ echo pause; read -r _; }"
"""A script's step at which the test acts as the user."""
_BASE_ARGUMENTS = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"),
    *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
)
_SCRIPT_PREFIX = """
umask 022
rename() { perl -e 'rename $ARGV[0], $ARGV[1] or die "$!\\n"' "$@"; }
"""


@cache
def _can_start_sandbox(*arguments):
    command = ["bwrap", *_BASE_ARGUMENTS, *arguments, "true"]
    return shutil.which("bwrap") and not subprocess.run(command, capture_output=True).returncode


def require_sandbox(*arguments):
    if not _can_start_sandbox(*arguments):
        pytest.skip(f"bwrap cannot start with {arguments}")


async def run_script(root, script, wrapper=None, mounts=(), user_actions=()):
    """Return the exit code and the output. Each `PAUSE` calls the next of `user_actions`."""
    workspace_mount = getattr(wrapper, "bwrap_arguments", ["--bind", root, root])
    arguments = [shutil.which("bwrap"), *_BASE_ARGUMENTS, *workspace_mount, *mounts]
    arguments = [*map(str, arguments), "--chdir", str(root), "sh", "-c", _SCRIPT_PREFIX + script]
    process = await asyncio.create_subprocess_exec(
        *(wrapper.wrap_arguments(arguments) if wrapper else arguments),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=wrapper.pass_fds if wrapper else (),
    )
    output, actions = "", iter(user_actions)
    try:
        async for line in process.stdout:
            if line == b"pause\n":
                next(actions)()
                process.stdin.write(b"\n")
            else:
                output += line.decode(errors="replace")
    except BaseException:
        process.kill()
        raise
    finally:
        process.stdin.close()
        await process.wait()
    return process.returncode, output


def populate_workspace(root):
    (root / "d/e").mkdir(parents=True)
    (root / "g").mkdir()
    for name in ("a", "b", "d/a", "d/e/a", "d/e/b"):
        (root / name).write_text(f"{name}\n")
    (root / "l").symlink_to("d")
    (root / "g/b").symlink_to("../a")


def snapshot_tree(root):
    """Return, by relative path, the mode, the content, and the other names of the same inode."""
    entries, names_by_inode = {}, defaultdict(set)
    for directory, directory_names, file_names in root.walk():
        for path in (directory / name for name in directory_names + file_names):
            result, name = path.lstat(), str(path.relative_to(root))
            content = str(path.readlink()) if path.is_symlink() else None
            if stat.S_ISREG(result.st_mode):
                content = path.read_bytes() if os.access(path, os.R_OK) else result.st_size
                names_by_inode[result.st_ino].add(name)
            entries[name] = (result.st_mode, content, names_by_inode[result.st_ino])
    return entries


def generate_commands(generator, count):
    """Return shell commands over the paths of `populate_workspace`. Many of them fail."""
    paths = [*"abcdghl", *(f"{parent}/{name}" for parent in "dghl" for name in "abe")]
    paths += ["d/e/a", "d/e/b", "h/e/a"]
    templates = [
        "echo {index} > {0}",
        "echo {index} >> {0}",
        ": > {0}",
        "rm {0}",
        "rm -rf {0}",
        "mkdir -p {0}",
        "rmdir {0}",
        "mv -f {0} {1}",
        "rename {0} {1}",
        "rename {0} {1}",
        "rm -rf {1}; rename {0} {1}",
        "test -f {0} && cp -p {0} {1}",
        "ln -s a {0}",
        "test -L {0} || ln {0} {1}",
        "chmod 750 {0}",
        "test -f {0} && sed -i s/a/{index}/ {0}",
        "truncate -s 1 {0}",
    ]
    return [
        generator.choice(templates).format(*generator.sample(paths, 2), index=index)
        for index in range(count)
    ]
