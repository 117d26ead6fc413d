import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.errors import ToolError
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.models.base import Abilities
from hookbench.engine.tools.environment import WorkspaceState
from hookbench.engine.tools.truncation import truncate_text
from hookbench.engine.tools.workspace import Workspace
from tests.engine.tools.workspace.file_tools import FileTools
from tests.support.builders import run_turn
from tests.support.scripted import ScriptedApprover, ScriptedModel, make_call

LINES = [f"line {number} of the original text\n" for number in range(1, 401)]


@pytest.fixture
def files(workspace):
    return FileTools(workspace)


@pytest.fixture
def file(workspace):
    (path := workspace / "a").write_text("".join(LINES))
    return path


async def assert_write_refused(files, expected_error, **args):
    for call in (files.preview, files.run):
        with pytest.raises(ToolError, match=expected_error):
            await call("write", **args)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("read", {}),
        ("search", {"text": "line 7 "}),
        ("write", {"content": "x\n"}),
        ("edit", {"old": "line 7 ", "new": "x"}),
    ],
)
async def test_write_over_externally_changed_file_is_refused(files, file, workspace, name, args):
    (workspace / "link").symlink_to(file)
    await files.run(name, path="a", **args)
    file.write_text("user\n")
    for path in ("a", "./a", "link"):
        await assert_write_refused(files, "has changed since.*files.read", path=path, content="y")
    await files.run("read", path="a")
    assert await files.run("write", path="a", content="y") == "Wrote a."


async def test_edit_and_search_do_not_refresh_stale_version(files, file):
    await files.run("read", path="a")
    file.write_text("model\nuser\n")
    await files.run("edit", path="a", old="model", new="edited")
    await files.run("search", text="edited")
    await assert_write_refused(files, "has changed since", path="a", content="edited\n")
    assert file.read_text() == "edited\nuser\n"


async def test_own_changes_and_identical_saves_are_not_stale(files, file):
    await files.run("read", path="a")
    file.write_text(file.read_text())
    await files.run("edit", path="a", old="line 7 ", new="x\ny\n")
    for content in ("one\n", "two\n"):
        await files.run("write", path="a", content=content)


async def test_deleted_file_can_be_recreated_with_warning(files, file):
    await files.run("read", path="a")
    file.unlink()
    assert "deleted or moved" in (await files.preview("write", path="a", content="x")).warnings[0]
    await files.run("write", path="a", content="x")


async def test_unparsable_stored_version_is_stale(workspace, file):
    files = FileTools(workspace, state=WorkspaceState({str(file): "0"}))
    await assert_write_refused(files, "has changed since", path="a", content="x")


async def test_partial_copy_is_refused_until_all_lines_are_read(files, file):
    content = "# Title\n" + await files.run("read", path="a", last_line=100)
    await assert_write_refused(files, "300 lines.*lines 101 to 400", path="a", content=content)
    await files.run("edit", path="a", old=LINES[0], new="1\n2\n3\n")
    await files.run("read", path="a", first_line=103, last_line=401)
    await assert_write_refused(files, "1 line of.*lines 402 to 402", path="a", content=content)
    await files.run("read", path="a", first_line=402)
    await files.run("write", path="a", content=content)


async def test_write_that_keeps_unseen_lines_is_allowed(files, file):
    await files.run("read", path="a", last_line=1)
    await files.run("write", path="a", content="".join(["new\n", *LINES[1:]]))


async def test_replacement_of_unseen_lines_needs_approval(files, file):
    await files.run("read", path="a", last_line=100)
    with pytest.raises(ToolError, match="that you have not seen"):
        await files.run("write", path="a", content="other\n")
    preview = await files.preview("write", path="a", content="other\n")
    assert preview.warnings[0] == "This removes 300 lines that the model has not seen."
    await files.run("write", preview, path="a", content="other\n")


@pytest.mark.parametrize(("window", "expected_status"), [(8192, "blocked"), (100_000, "ok")])
async def test_lines_omitted_by_context_window_are_unseen(workspace, file, window, expected_status):
    model = ScriptedModel(
        make_call("files.read", path="a"),
        make_call("files.write", path="a", content="".join(LINES[:50] + LINES[-10:])),
        "ok",
        abilities=Abilities(window=window),
    )
    async with Agent(model, [Workspace(workspace)], approver=ScriptedApprover(Approved())) as agent:
        await agent.run("go")
    assert model.requests[-1].messages[-1].status == expected_status
    assert (file.read_text() == "".join(LINES)) == (expected_status == "blocked")


async def test_read_in_same_reply_does_not_count_as_seen(workspace, file):
    def make_write_call():
        return make_call("files.write", path="a", content="".join(LINES[:-1]))

    turn = await run_turn(
        [make_call("files.read", path="a"), make_write_call()],
        make_write_call(),
        tools=[Workspace(workspace)],
        approver=ScriptedApprover(Approved()),
    )
    assert [m.status for m in turn.result.messages if m.role == "tool"] == ["ok", "blocked", "ok"]


@pytest.mark.parametrize("marker", ["[masked:secret]", truncate_text("x" * 999, 200)])
async def test_marker_is_not_written_to_new_or_existing_file(files, workspace, marker):
    await assert_write_refused(files, "would put a ma", path="new/a", content=f"a = {marker}\n")
    assert list(workspace.iterdir()) == []
    (workspace / "a").write_text("old\n")
    await assert_write_refused(files, "would put a ma", path="a", content=marker)
    with pytest.raises(ToolError, match="would put a ma"):
        await files.run("edit", path="a", old="old", new=marker)


async def test_marker_that_file_contains_is_kept_but_not_copied(files, workspace):
    (workspace / "a").write_text("shown as [masked:key] here\nkey]\n")
    await files.run("edit", path="a", old="here", new="there")
    with pytest.raises(ToolError, match="would put a mask"):
        await files.run("edit", path="a", old="\nkey", new="\n[masked:key")
    content = await files.run("read", path="a")
    await assert_write_refused(files, "would put a mask", path="a", content=content * 2)
    await files.run("write", path="a", content=f"title\n{content}")


async def test_strict_preset_never_writes_masked_argument(workspace):
    content = "Contact ann@example.com\n"
    await run_turn(
        make_call("files.write", path="a", content=content),
        tools=[Workspace(workspace)],
        policy="strict",
        approver=ScriptedApprover(*[Approved()] * 5),
    )
    assert [path.read_text() for path in workspace.iterdir()] in ([], [content])


async def test_write_refuses_utf_16_without_bom_and_unpaired_surrogate(files, workspace):
    (workspace / "a").write_bytes("text".encode("utf-16-le"))
    await assert_write_refused(files, "without a byte-order mark", path="a", content="x")
    await assert_write_refused(files, "unpaired surrogate", path="b", content="\ud800")


@pytest.mark.parametrize(
    "path",
    [
        ".git/config",
        ".git/hooks/pre-commit",
        ".GIT/config",
        "alias/config",
        "scripts/pre-commit",
        "nested/.git",
        "nested/.git/config",
        "bare/config",
    ],
)
async def test_git_directory_is_not_writable(files, workspace, path):
    for name in (".git", "scripts", "bare/objects", "bare/refs"):
        (workspace / name).mkdir(parents=True)
    (workspace / "bare/HEAD").touch()
    (workspace / "alias").symlink_to(".git")
    (workspace / ".git/hooks").symlink_to("../scripts")
    await assert_write_refused(files, "part of a git directory", path=path, content="x")
    await files.run("write", path=".gitignore", content="x")
