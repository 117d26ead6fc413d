"""Finds out whether bubblewrap can start a sandbox on this machine."""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.tools.workspace.sandbox.syscall_filter import is_architecture_supported

ISOLATION_ARGUMENTS = (
    *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"),
    *("--cap-drop", "ALL"),
)
_PROBE_TIMEOUT_SECONDS = 10
_APPARMOR_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


@dataclass(frozen=True, slots=True)
class SandboxSupport:
    executable: str = ""
    has_overlays: bool = False
    problem: str = ""
    """Why no sandbox can start, and how to fix that. Empty if one can."""


def find_program(name: str, workspace: Path | None) -> str | None:
    """Search `PATH`, except in `workspace`, where a command could have installed a substitute."""
    directories = [
        directory
        for directory in os.get_exec_path()
        if Path(directory).is_absolute()
        and not (workspace and Path(directory).is_relative_to(workspace))
    ]
    for directory in directories:
        found = shutil.which(name, path=directory)
        if found and not (workspace and Path(found).resolve().is_relative_to(workspace)):
            return found
    return None


def probe_sandbox(workspace: Path | None) -> SandboxSupport:
    """Run `true` in a real sandbox."""
    if sys.platform != "linux" or not is_architecture_supported():
        system = f"{platform.system()} on {platform.machine()}"
        return SandboxSupport(problem=f"it needs Linux on x86-64 or ARM64, and this is {system}.")
    if not (executable := find_program("bwrap", workspace)):
        return SandboxSupport(
            problem="bubblewrap is not installed. Install it (sudo apt-get install bubblewrap), "
            "and restart Hookbench."
        )
    if not _run_probe(executable, "--overlay-src", "/usr/bin", "--tmp-overlay", "/tmp"):
        return SandboxSupport(executable, has_overlays=True)
    if error := _run_probe(executable):
        return SandboxSupport(problem=f"bubblewrap cannot start ({error}). {_describe_fix()}")
    return SandboxSupport(executable)


def _run_probe(executable: str, *extra_arguments: str) -> str:
    """Return the error message, or "" on success."""
    mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", *extra_arguments)
    try:
        process = subprocess.run(
            [executable, *ISOLATION_ARGUMENTS, *mounts, "/bin/sh", "-c", "true"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            timeout=_PROBE_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if not process.returncode:
        return ""
    message = process.stderr.decode(errors="replace").strip().partition("\n")[0]
    return message[:200] or f"exit status {process.returncode}"


def _describe_fix() -> str:
    with suppress(OSError):
        if _APPARMOR_SETTING.read_text().strip() == "1":
            return "Give bwrap an AppArmor profile that allows userns, and restart Hookbench."
    return "Allow user namespaces in the kernel or the container, and restart Hookbench."
