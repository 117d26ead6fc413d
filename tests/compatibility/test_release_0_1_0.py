"""What release 0.1.0 documented and stored must keep working. Never edit the files in 0.1.0/.

That release wrote `home/` under /srv/example. It holds a model profile, two chats, grants for
three tools, the trusted file `kitchen.py`, and an unsaved edit of a prompt.
"""

import pkgutil
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from hookbench.engine.chat import Chat
from hookbench.engine.journal.store import Branch
from hookbench.engine.prompts.editing.drafts import DraftStore
from hookbench.engine.settings import ChatSetup
from tests.support.programs import read_code_blocks, run_program
from tests.support.server import make_text_response, make_tool_call_response

RELEASE = Path(__file__).with_name("0.1.0")
DOCUMENTED_NAMES = {
    "bootstrap": "open_workbench",
    "engine.agent.agent": "Agent TurnResult",
    "engine.calling.modes": "CallingModel",
    "engine.chat": "Chat",
    "engine.events": "RequestSent StepRecorded",
    "engine.home": "PROMPT_LIBRARY",
    "engine.hooks.approvals": "Approved Denied readable",
    "engine.hooks.desk": "Authority",
    "engine.hooks.policy": "Policy surface_for",
    "engine.messages": "Message",
    "engine.models.base": "Model",
    "engine.models.served": "ServedModel",
    "engine.prompts.loader": "FORMATS load_library",
    "engine.prompts.template": "Template",
    "engine.settings": "ChatSetup",
    "engine.tools.functions": "function_tool",
    "engine.tools.pure": "PURE_TOOLS",
    "engine.tools.python": "tool",
    "engine.tools.workspace": "Workspace Workspace.tools",
}


@pytest.fixture
def released_home(home, tmp_path):
    """Request it before `workbench`, which opens it."""
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    for path in home.root.rglob("*.json"):
        path.write_text(path.read_text().replace("/srv/example", tmp_path.as_posix()))
    return home


@pytest.mark.parametrize(("module", "names"), DOCUMENTED_NAMES.items())
def test_documented_names_exist_at_their_paths(module, names):
    for name in names.split():
        assert pkgutil.resolve_name(f"hookbench.{module}:{name}")


def test_library_programs_run_unchanged(server, tmp_path):
    refunds = [make_tool_call_response("shop.refund", order="A1", amount=n) for n in (500, 100)]
    server.queue_responses(make_text_response("Two."), make_text_response("Three."), *refunds)
    server.queue_responses(make_text_response("Done."), make_text_response("Hello"))
    page = RELEASE / "library.md"
    output = run_program(read_code_blocks(page, "python"), tmp_path, BASE_URL=server.url)
    [documented_output] = read_code_blocks(page, "text")
    assert output == f"completed Two.\ncompleted Three.\n{documented_output}Hello\n"


async def test_chats_and_settings_open_whole(released_home, workbench):
    journal = workbench.journal
    assert [
        [message.content for message in Branch(journal, chat.id, chat.head_message_id)]
        for chat in journal.list_conversations()
    ] == [
        ["Write a note", "", "Wrote note.txt.", "", "done\n", "Written."],
        ["Convert 212 F", "", "100.0", "100 C."],
    ]
    [profile] = workbench.settings.read().profiles
    assert (profile.name, profile.window) == ("office", 8192)


async def test_trusted_file_runs_under_its_grant(released_home, workbench, server):
    call = make_tool_call_response("kitchen.celsius", fahrenheit=50)
    server.queue_responses(call, make_text_response("Done."))
    async with Chat(workbench, workbench.journal.list_conversations()[0].id) as chat:
        setup = chat.setup.model_copy(update={"base_url": server.url, "workspace": ""})
        result = await chat.send("Continue", setup=setup)
    assert [(call.status, call.value) for call in result.calls] == [("ok", 10.0)]


async def test_grants_match_builtin_tools_in_same_workspace(released_home, workbench, workspace):
    """A grant is bound to its workspace through the tool's `revision`."""
    setup = ChatSetup(workspace=str(workspace))
    catalog = await workbench.tool_registry.build_catalog(setup, workbench.policy.load_policy())
    fingerprints = {
        tool.name: replace(tool, revision="/srv/example/workspace").fingerprint
        for tool in catalog.tools
        if tool.name in ("files.write", "shell.run")
    }
    grants = {grant.tool: grant.fingerprint for grant in workbench.journal.list_grants()}
    assert grants.keys() == {"kitchen.celsius", "files.write", "shell.run"}
    assert fingerprints == {name: grants[name] for name in ("files.write", "shell.run")}


def test_unsaved_draft_loads(released_home):
    store = DraftStore(released_home.drafts)
    assert store.load_drafts() == []
    [draft] = store.buffers.values()
    assert (draft.files.name, draft.texts[0]) == ("Greet", "Grüße, {{$input}}!\n")
