"""Runs the audit of a command whose Hookbench process died before it could."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
lazy import fcntl

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.read_filter import ALLOW_ALL_READS
from hookbench.engine.tools.workspace.sandbox.audit import Audit
from hookbench.engine.tools.workspace.sandbox.git_config import GitReader
from hookbench.engine.tools.workspace.sandbox.scanner import TreeScanner


@contextmanager
def schedule_audit(audit: Audit, excluded_paths: Sequence[Path], directory: Path) -> Iterator[None]:
    """Store `audit` in `directory`, and run a watchdog that performs it if this process dies."""
    record = {
        "writable_roots": audit.writable_roots,
        "known_directories": list(audit.known_directories),
        "missing_paths": list(audit.missing_paths),
        "symlink_targets": list(audit.symlink_targets.items()),
        "excluded_paths": excluded_paths,
    }
    directory.mkdir(0o700, parents=True, exist_ok=True)
    arguments = [
        *("/bin/sh", "-c", 'read line; exec "$@"', "sh"),
        *(sys.executable, "-P", "-m", __name__, str(directory)),
    ]
    with tempfile.NamedTemporaryFile("w", dir=directory, suffix=".json") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        json.dump(record, stream, default=str)
        stream.flush()
        with Popen(
            arguments, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, cwd="/", start_new_session=True
        ) as watchdog:
            try:
                yield
            finally:
                watchdog.kill()


def run_pending_audits(directory: Path) -> list[Path]:
    """Return the new names of the disabled files. The record of a running command is locked."""
    renamed = []
    for file in directory.glob("*.json"):
        with suppress(OSError, ValueError, ToolError), file.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(stream.fileno()).st_nlink:
                renamed += _parse_audit(stream.read()).revert_changes()
                file.unlink()
    return renamed


def _parse_audit(text: str) -> Audit:
    record = json.loads(text)
    roots = list(map(Path, record["writable_roots"]))
    scan_tree = partial(
        TreeScanner().scan_tree,
        read_filter=ALLOW_ALL_READS,
        excluded_paths=list(map(Path, record["excluded_paths"])),
    )
    return Audit(
        GitReader(roots[0]),
        scan_tree,
        roots,
        set(map(Path, record["known_directories"])),
        set(map(Path, record["missing_paths"])),
        {Path(link): Path(target) for link, target in record["symlink_targets"]},
    )


if __name__ == "__main__":
    run_pending_audits(Path(sys.argv[1]))
