import asyncio
import codecs
import os
import threading
from functools import partial

import pytest

from hookbench.engine.errors import ToolError, UsageError
from hookbench.engine.tools.base import find_tool
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.tools.workspace import FILE_TOOL_NAMES, Workspace, search
from hookbench.engine.utils.files import MAX_TEXT_BYTES


@pytest.fixture
def tools(workspace):
    return Workspace(workspace, [workspace / "data"], [workspace / "policy.json"]).tools()


@pytest.fixture
def run_file_tool(run_tool, tools):
    return partial(run_tool, tools)


@pytest.fixture
def outside_directory(tmp_path, workspace):
    (directory := tmp_path / "workspace-2").mkdir()
    (directory / "note").write_text("private")
    (workspace / "folder-link").symlink_to(directory)
    (workspace / "file-link").symlink_to(directory / "note")
    (workspace / "dangling").symlink_to(directory / "new")
    (workspace / "loop").symlink_to("loop")
    return directory


def build_calls_for_path(path):
    extra = [{}, {"text": "p"}, {}, {"content": "x"}, {"old": "p", "new": "x"}]
    return [
        (name, {"path": path, **args}) for name, args in zip(FILE_TOOL_NAMES, extra, strict=True)
    ]


@pytest.mark.parametrize(
    "path",
    [
        "../workspace-2/note",
        "{}/note",
        "folder-link/note",
        "folder-link/new/file",
        "folder-link/../workspace-2/note",
        "file-link",
        "dangling",
        "loop/../file-link",
        "missing/../file-link",
        "~/note",
    ],
)
async def test_file_tools_reject_path_outside_workspace(run_file_tool, outside_directory, path):
    for name, args in build_calls_for_path(path.format(outside_directory)):
        with pytest.raises(ToolError, match="outside the workspace"):
            await run_file_tool(name, **args)
    assert {p.name: p.read_text() for p in outside_directory.iterdir()} == {"note": "private"}


@pytest.mark.parametrize("path", ["data", "data/note", "data/new/file", "alias/note"])
async def test_file_tools_reject_hidden_path(run_file_tool, workspace, path):
    (workspace / "data").mkdir()
    (workspace / "data/note").write_text("private")
    (workspace / "alias").symlink_to("data")
    for name, args in build_calls_for_path(path):
        with pytest.raises(ToolError, match="own data"):
            await run_file_tool(name, **args)


async def test_search_skips_and_counts_inaccessible_files(
    run_file_tool, workspace, outside_directory
):
    (workspace / "data").mkdir()
    (workspace / "data/note").write_text("private")
    assert await run_file_tool("files.search", text="private") == (
        "No line matches.\n[Files skipped as binary, too large or inaccessible: 4]"
    )


@pytest.mark.parametrize("path", ["policy.json", "./a/../policy.json", "soft", "hard"])
async def test_read_only_path_is_readable_but_not_writable(run_file_tool, workspace, path):
    (policy := workspace / "policy.json").write_text("{}")
    (workspace / "soft").symlink_to(policy)
    (workspace / "hard").hardlink_to(policy)
    assert await run_file_tool("files.read", path=path) == "{}"
    with pytest.raises(ToolError, match="policy or trusted code"):
        await run_file_tool("files.write", path=path, content="x")


@pytest.mark.parametrize("path", ["policy.json", "POLICY.json"])
async def test_read_only_path_cannot_be_created(run_file_tool, path):
    with pytest.raises(ToolError, match="policy or trusted code"):
        await run_file_tool("files.write", path=path, content="x")


@pytest.mark.parametrize("path", ["a\0b", "x" * 5000, "file/below", "pipe"], ids=range(4))
async def test_invalid_path_raises_tool_error(run_file_tool, workspace, path):
    (workspace / "file").touch()
    os.mkfifo(workspace / "pipe")
    for name, args in build_calls_for_path(path):
        if (name, path) != ("files.search", "pipe"):
            with pytest.raises(ToolError):
                await run_file_tool(name, **args)


async def test_written_file_is_listed_found_and_read(run_file_tool, workspace):
    text = "one\f\nTwo\u2028 é\nthree"
    assert await run_file_tool("files.write", path="new/a.md", content=text) == "Wrote new/a.md."
    assert await run_file_tool("files.list") == "new/"
    assert await run_file_tool("files.search", text="tWO") == "new/a.md:2: Two\u2028 é"
    assert await run_file_tool("files.read", path=str(workspace / "new/a.md")) == text
    assert (
        await run_file_tool("files.read", path="new/a.md", first_line=2, last_line=2)
        == "Two\u2028 é\n"
    )
    with pytest.raises(ToolError, match="from 1 to 3"):
        await run_file_tool("files.read", path="new/a.md", first_line=4)


async def test_write_rejects_directory_path(run_file_tool):
    with pytest.raises(ToolError, match="is a directory path"):
        await run_file_tool("files.write", path="docs/", content="")


async def test_list_and_search_truncate_with_marker(run_file_tool, workspace):
    for number in range(1003):
        (workspace / f"{number:04}").write_text("hit".ljust(3003 if number == 0 else 0))
    assert (await run_file_tool("files.list")).split("\n")[999:] == [
        "0999",
        "[3 more are not listed]",
    ]
    matches = (await run_file_tool("files.search", text="hit")).split("\n")
    assert matches[0] == "0000:1: [a line of 3003 characters]"
    assert matches[199:] == [
        "0199:1: hit",
        "[The search stopped early. Narrow the text or the path.]",
    ]


async def test_search_reports_timeout(run_file_tool, workspace, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_TIMEOUT_SECONDS", -1)
    (workspace / "a").write_text("hit")
    assert "stopped early" in await run_file_tool("files.search", text="hit")


@pytest.mark.parametrize(
    "call",
    [
        ("files.write", {"content": "é\nnew\nline\n"}),
        ("files.edit", {"old": "é\nold", "new": "é\nnew\nline"}),
    ],
)
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")],
)
async def test_write_preserves_encoding_line_endings_and_mode(
    run_file_tool, workspace, call, bom, encoding
):
    (file := workspace / "a").write_bytes(bom + "é\r\nold\r\n".encode(encoding))
    file.chmod(0o750)
    (workspace / "link").symlink_to(file)
    await run_file_tool(call[0], path="link", **call[1])
    assert file.read_bytes() == bom + "é\r\nnew\r\nline\r\n".encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o750
    assert sorted(p.name for p in workspace.iterdir()) == ["a", "link"]


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [(b"caf\xe9", "not UTF-8"), (b"x" * (MAX_TEXT_BYTES + 1), "4 MiB")],
    ids="ab",
)
async def test_write_does_not_overwrite_unreadable_file(
    run_file_tool, workspace, data, expected_error
):
    (workspace / "a").write_bytes(data)
    with pytest.raises(ToolError, match=expected_error):
        await run_file_tool("files.write", path="a", content="new")
    assert (workspace / "a").read_bytes() == data


@pytest.mark.parametrize(
    ("old", "expected_error"),
    [("z", "is not in"), ("aa", "more than once"), ("[masked:key]", "mask is not in the file")],
)
async def test_edit_requires_exactly_one_match(run_file_tool, workspace, old, expected_error):
    (workspace / "a").write_text("aaa")
    with pytest.raises(ToolError, match=expected_error):
        await run_file_tool("files.edit", path="a", old=old, new="b")


ENV = "# Shown as [masked:secret]\nPASSWORD=" + "tulip42x\nPORT=1\n"


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("files.write", {"content": ENV.replace("tulip42x", "[masked:secret]")}),
        ("files.write", {"content": "PASSWORD=[masked:secret]\n"}),
        ("files.edit", {"old": "tulip42x", "new": "[masked:secret]"}),
    ],
)
async def test_write_never_replaces_secret_with_mask(run_file_tool, tools, workspace, name, args):
    (workspace / "app.ini").write_text(ENV)
    with pytest.raises(ToolError, match="would put a mask"):
        await find_tool(tools, name).preview({"path": "app.ini", **args}, CallEnvironment())
    with pytest.raises(ToolError, match="would put a mask"):
        await run_file_tool(name, path="app.ini", **args)
    await run_file_tool("files.edit", path="app.ini", old="PORT=1", new="PORT=2")
    assert (workspace / "app.ini").read_text() == ENV.replace("PORT=1", "PORT=2")


async def test_preview_returns_diff_without_writing(tools, workspace):
    (workspace / "a").write_bytes(b"one\r\ntwo\r\n")
    preview = find_tool(tools, "files.write").preview
    diff = (await preview({"path": "a", "content": "one\n2\n"}, CallEnvironment())).diff
    assert diff == "--- a\n+++ a\n@@ -1,2 +1,2 @@\n one\n-two\n+2"
    assert (workspace / "a").read_bytes() == b"one\r\ntwo\r\n"
    with pytest.raises(ToolError, match="'content' is a required"):
        await preview({"path": "a"}, CallEnvironment())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such names")
@pytest.mark.parametrize(("name", "expected"), [("a\nb", '"a\\nb"'), ("a\u2028b", '"a\\u2028b"')])
async def test_file_name_with_newline_is_escaped(run_file_tool, workspace, name, expected):
    (workspace / name).write_text("word")
    assert await run_file_tool("files.list") == expected
    assert await run_file_tool("files.search", text="word") == f"{expected}:1: word"


def test_every_tool_carries_resolved_root(workspace, tmp_path):
    (link := tmp_path / "link").symlink_to(workspace)
    assert {tool.root for tool in Workspace(str(link)).tools()} == {workspace.resolve()}


def test_invalid_argument_error_names_parameter_and_value(workspace):
    with pytest.raises(UsageError, match=r"root must be an existing directory, got '.*missing'"):
        Workspace(str(workspace / "missing"))
    with pytest.raises(UsageError, match=r"root must be .* got None"):
        Workspace(None)
    with pytest.raises(UsageError, match="hidden_paths must be a list of paths, got 'data'"):
        Workspace(workspace, "data")


async def test_relative_hidden_path_is_resolved_against_root(workspace, run_tool):
    with pytest.raises(ToolError, match="is hidden"):
        await run_tool(Workspace(workspace, ["data"]).tools(), "files.read", path="data/a")


async def test_cancelled_search_stops_reading_files(run_file_tool, workspace, monkeypatch):
    started, resumed, finished = threading.Event(), threading.Event(), threading.Event()
    visited = []

    def walk_files(_):
        try:
            started.set()
            resumed.wait()
            for index in range(100):
                visited.append(index)
                yield workspace / "a"
        finally:
            finished.set()

    monkeypatch.setattr(search, "_walk_files", walk_files)
    search_task = asyncio.create_task(run_file_tool("files.search", text="hit"))
    await asyncio.to_thread(started.wait)
    search_task.cancel()
    await asyncio.wait([search_task])
    resumed.set()
    await asyncio.to_thread(finished.wait)
    assert visited == [0]
