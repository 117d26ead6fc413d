"""Metadata on replacement, through both `write_bytes` and the file tools' write."""

import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from hookbench.engine.errors import FileError
from hookbench.engine.tools.workspace.confined_io import read_snapshot, write_file
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, write_bytes
from hookbench.engine.utils.replacement import read_metadata

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux file attributes")
requires_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="needs root to change owners"
)

USER_ID = 65534
# The kernel's encoding of "user::rw-, user:1234:r--, group::---, mask::r--, other::---".
ACL = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 4, 1234, 4, 0, -1, 16, 4, -1, 32, 0, -1)
WRITE_AS_USER = f"""
import asyncio, concurrent.futures.thread, os, sys
from tests.engine.tools.workspace.file_tools import FileTools

files = FileTools(sys.argv[1])
asyncio.run(files.preview("write", path="a", content="new"))  # Resolves the lazy imports as root.
os.setgroups([1234]), os.setgid({USER_ID}), os.setuid({USER_ID})
try:
    print(asyncio.run(files.run("write", path="a", content="new")))
except Exception as error:
    print(error)
"""


@pytest.fixture(params=["write_bytes", "write_file"])
def replace_content(request):
    if request.param == "write_bytes":
        return write_bytes
    return lambda path, data: write_file(path.parent, path, data, read_snapshot(path.parent, path))


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        pytest.skip(f"the file system does not support {name}: {error.strerror}")


def test_attributes_and_acl_are_preserved(tmp_path, replace_content):
    (path := tmp_path / "a").write_text("old")
    set_attribute(path, "user.tag", b"\0red")
    set_attribute(path, "system.posix_acl_access", ACL)
    expected = read_metadata(path)
    replace_content(path, b"new")
    assert (path.read_text(), read_metadata(path)) == ("new", expected)
    assert os.getxattr(path, "system.posix_acl_access") == ACL


def test_default_acl_of_directory_is_not_added(tmp_path, replace_content):
    (path := tmp_path / "a").write_text("old")
    expected = read_metadata(path)
    set_attribute(tmp_path, "system.posix_acl_default", ACL)
    replace_content(path, b"new")
    assert read_metadata(path) == expected


@requires_root
def test_owner_and_special_mode_bits_are_preserved(tmp_path, replace_content):
    (path := tmp_path / "a").write_text("old")
    os.chown(path, 1234, 4321)
    path.chmod(0o6750)
    replace_content(path, b"new")
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 4321, 0o6750)


@requires_root
@pytest.mark.parametrize(
    ("user_id", "group_id", "mode", "expected_output"),
    [
        (USER_ID, 1234, 0o2770, "Wrote a."),
        (USER_ID, USER_ID, 0o444, "a is read-only."),
        (USER_ID, 4321, 0o660, "a: its owner and group cannot be preserved"),
        (0, 1234, 0o660, "a: its owner and group cannot be preserved"),
    ],
)
def test_ordinary_user_preserves_metadata_or_refuses(user_id, group_id, mode, expected_output):
    with tempfile.TemporaryDirectory() as directory:  # `tmp_path` is private to root.
        os.chown(directory, USER_ID, USER_ID)
        (path := Path(directory, "a")).write_text("old")
        set_attribute(path, "user.tag", b"red")
        os.chown(path, user_id, group_id)
        path.chmod(mode)
        expected = read_metadata(path)
        command = [sys.executable, "-c", WRITE_AS_USER, directory]
        output = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True)
        assert output.startswith(expected_output)
        assert (read_metadata(path), list(path.parent.iterdir())) == (expected, [path])
        assert path.read_text() == ("new" if output.startswith("Wrote") else "old")


def test_write_bytes_breaks_hard_links_of_private_files_only(tmp_path):
    (path := tmp_path / "a").write_text("old")
    (tmp_path / "backup").hardlink_to(path)
    with pytest.raises(FileError, match="would break its hard links"):
        write_bytes(path, b"new")
    write_bytes(path, b"new", PRIVATE_FILE_MODE)
    assert (path.read_text(), (tmp_path / "backup").read_text()) == ("new", "old")
