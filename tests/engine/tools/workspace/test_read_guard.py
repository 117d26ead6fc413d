import asyncio

import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.tools.workspace import Workspace
from hookbench.engine.utils.masking import Masker
from tests.engine.tools.workspace.file_tools import FileTools
from tests.support.builders import make_policy, make_rule, make_rules, run_turn
from tests.support.scripted import ScriptedApprover, make_call

KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
PRIVATE_KEY = "\n".join(
    ["-----BEGIN PRIVATE" + " KEY-----", *[KEY_LINE] * 3, "-----END PRIVATE KEY-----"]
)
DENY_PATH = make_rule("deny", tool="files.read", args={"path": {"under": "private"}})
DENY_CONTENT = make_rule("deny", at="post_tool_call", tool="files.read", text="salary")


async def run_calls(workspace, rule, *replies):
    """Return the results of the calls in `replies`, under a policy that allows all but `rule`."""
    turn = await run_turn(
        *replies,
        tools=[Workspace(workspace)],
        workspace=workspace,
        policy=make_policy(make_rules(rule, unmatched="allow")),
    )
    return [m.content for m in turn.model.requests[-1].messages if m.role == "tool"]


@pytest.fixture
def private_file(workspace):
    (workspace / "private").mkdir()
    (path := workspace / "private/pay").write_text("salary 91000\n")
    (workspace / "soft").symlink_to(path)
    return path


async def test_read_and_search_mask_whole_file_first(workspace):
    (workspace / "notes").write_text(f"{PRIVATE_KEY}\nlast\n")
    files = FileTools(workspace, result_masker=Masker())
    assert KEY_LINE[:9] not in await files.run("read", path="notes", first_line=3, last_line=3)
    assert await files.run("search", text=KEY_LINE[:9]) == "No line matches."
    assert await files.run("search", text="last") == "notes:6: last"


async def test_edit_does_not_match_part_of_masked_value(workspace):
    (workspace / "notes").write_text("DB_PASSWORD=tulip42x\n")
    files = FileTools(workspace, result_masker=Masker())
    for old in ("PASSWORD=t", "PASSWORD=u", "42x\n"):
        with pytest.raises(ToolError, match=r"^The old text is not in notes\.$"):
            await files.preview("edit", path="notes", old=old, new="")
    await files.run("edit", path="notes", old="tulip42x", new="rose")


@pytest.mark.parametrize("rule", [DENY_PATH, DENY_CONTENT])
async def test_search_result_does_not_depend_on_restricted_content(workspace, private_file, rule):
    (workspace / "hard").hardlink_to(private_file)
    calls = [make_call("files.search", text=text) for text in ("910", "920")]
    assert set(await run_calls(workspace, rule, calls)) == {
        "No line matches.\n[Files skipped as secret or restricted by policy: 3]"
    }


@pytest.mark.parametrize("rule", [DENY_PATH, DENY_CONTENT])
@pytest.mark.parametrize("path", ["private/pay", "soft"])
async def test_edit_result_does_not_depend_on_restricted_content(
    workspace, private_file, rule, path
):
    def make_calls():
        edits = (make_call("files.edit", path=path, old=old, new=old) for old in ("91", "92", "0"))
        return [make_call("files.read", path=path), *edits]

    results = await run_calls(workspace, rule, make_calls(), make_calls())
    assert len(set(results)) == 2
    assert "only after files.read" in results[-1]


async def test_secret_file_is_protected_under_every_name(workspace):
    (secret := workspace / ".env").write_text("A=[masked:key]\nB=tulip\n")
    (workspace / "soft").symlink_to(secret)
    files = FileTools(workspace)
    with pytest.raises(ToolError, match=r"only after files\.read"):
        await files.preview("edit", path="soft", old="tulip", new="")
    with pytest.raises(ToolError, match="would put a mask"):
        await files.preview("write", path="soft", content="A=[masked:key]\n")
    (workspace / "hard").hardlink_to(secret)
    with pytest.raises(ToolError, match="hard link to a file that is secret"):
        await files.run("read", path="hard")
    for path in (".", ".env", "soft", "hard"):
        assert "tulip" not in await files.run("search", text="tulip", path=path)


async def test_hard_link_to_ordinary_file_is_readable(workspace):
    (workspace / "a").write_text("text")
    (workspace / "b").hardlink_to(workspace / "a")
    assert await FileTools(workspace).run("search", text="text") == "a:1: text\nb:1: text"


async def test_secret_file_is_editable_after_approved_read(workspace):
    (workspace / ".env").write_text("DB_PASSWORD=tulip42x\nDEBUG=1\n")
    await run_turn(
        make_call("files.read", path=".env"),
        make_call("files.edit", path=".env", old="DEBUG=1", new="DEBUG=0"),
        tools=[Workspace(workspace)],
        workspace=workspace,
        approver=ScriptedApprover(Approved(), Approved()),
    )
    assert (workspace / ".env").read_text() == "DB_PASSWORD=tulip42x\nDEBUG=0\n"


async def test_concurrent_reads_are_all_recorded(workspace):
    (workspace / "a").write_text("".join(f"{number}\n" for number in range(20)))
    files = FileTools(workspace)
    reads = (files.run("read", path="a", first_line=n, last_line=n) for n in range(1, 21))
    await asyncio.gather(*reads)
    await files.run("write", path="a", content="0\n")
