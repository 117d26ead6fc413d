"""Root has other permissions and namespaces, so a run as root repeats the tests as `nobody`."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.sandbox import get_sandbox_support, require_sandbox

NOBODY = 65534
CHECKOUT = Path(__file__).parents[4]


def build_view_arguments(paths):
    """Make `paths` reachable in a private mount namespace, even if they are below /root."""
    private_parents = {
        parent
        for path in paths
        for parent in path.parents
        if not parent.stat().st_mode & stat.S_IXOTH
    }
    return [
        *("--dev-bind", "/", "/"),
        *(*("--tmpfs", parent) for parent in sorted(private_parents)),
        *(*("--dir", path, "--ro-bind", path, path) for path in paths),
    ]


def test_sandbox_tests_pass_as_ordinary_user():
    require_sandbox()
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("changing the user needs root and setpriv")
    paths = {
        CHECKOUT,
        Path(sys.prefix).resolve(),
        Path(sys.base_prefix),
        Path(sys.executable).resolve().parents[1],
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chown(directory, NOBODY, NOBODY)
        process = subprocess.run(
            [
                *(get_sandbox_support().executable, *build_view_arguments(sorted(paths))),
                *(shutil.which("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}"),
                *("--clear-groups", "--inh-caps=-all", sys.executable, "-m", "pytest", "-q"),
                *("--tb=short", "-p", "no:cacheprovider", f"--basetemp={directory}/tests"),
                *("--rootdir", CHECKOUT, "--ignore", __file__, Path(__file__).parent),
            ],
            cwd=directory,
            env={"HOME": directory, "PATH": os.defpath, "LANG": "C.UTF-8"},
            capture_output=True,
            text=True,
            check=False,
        )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "no sandbox can start" not in process.stdout
