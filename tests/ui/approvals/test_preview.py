"""The dialog for a tool with details, warnings, options and a preview run."""

import asyncio
import threading
from dataclasses import dataclass, field, replace

import pytest
from PySide6.QtWidgets import QPushButton

from hookbench.engine import tool_registry
from hookbench.engine.errors import ToolError
from hookbench.engine.tool_catalog import Registration
from hookbench.engine.tools.environment import ToolPreview
from hookbench.engine.tools.toolsets import StaticToolset
from hookbench.engine.utils.diff import format_unified_diff
from tests.support.builders import make_tool
from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import wait_until
from tests.ui.approvals.helpers import get_label_text


@dataclass
class Trial:
    diff: str = format_unified_diff("a", "old\n", "new\n")
    output: str = "1 file formatted\n"
    refusal_reason: str = ""

    def discard(self):
        pass


@dataclass
class CommandTool:
    sandbox_state: str = "On: no network"
    authorizations: list = field(default_factory=list)
    trial_states: list = field(default_factory=list)

    async def run_tool(self, args, context):
        self.authorizations.append(context.environment.authorization)

    async def preview_call(self, args, environment):
        return ToolPreview(
            details={"Directory": "/project", "Sandbox": self.sandbox_state},
            warnings=["Undo cannot restore big.bin."],
            options={"network": "Allow network", "unsandboxed": "Run outside"},
            run_trial=lambda: self.run_trial(args["command"]),
        )

    async def run_trial(self, command):
        self.trial_states.append(threading.current_thread().name)
        if command == "fail":
            raise ToolError("The overlay cannot be mounted.")
        if command == "hang":
            try:
                await asyncio.Event().wait()
            finally:
                self.trial_states.append("cancelled")
        return Trial(refusal_reason="it changes a protected file." if command == "refuse" else "")


@pytest.fixture(autouse=True)
def command_tool(monkeypatch):
    command_tool = CommandTool()
    tool = make_tool("demo.run", "command")
    tool = replace(tool, run=command_tool.run_tool, preview=command_tool.preview_call)
    registrations = [Registration(StaticToolset([tool]))]
    monkeypatch.setattr(tool_registry, "_register_builtin_toolsets", lambda *_: registrations)
    return command_tool


async def request_command(user, server, command="format", count=1):
    calls = [make_tool_call_response("demo.run", command=command) for _ in range(count)]
    server.queue_responses(*calls, make_text_response("Done."))
    await user.send_message("Go")
    return await user.wait_for_approval()


async def test_option_updates_sandbox_state_and_stays_out_of_grant(user, server, command_tool):
    dialog = await request_command(user, server, count=2)
    for expected in ("/project", "On: no network", "big.bin"):
        assert expected in get_label_text(dialog)
    await user.toggle_checkbox("Run outside")
    await wait_until(lambda: "No sandbox." in get_label_text(dialog))
    await user.toggle_checkbox("Run outside")
    await user.toggle_checkbox("Allow network")
    await wait_until(lambda: "with network access" in get_label_text(dialog))
    assert "No sandbox." not in get_label_text(dialog)
    assert not user.find_widget("Preview")
    await user.click_menu_item("Remember", "demo.run")
    await user.wait_until_idle()
    assert [a.options for a in command_tool.authorizations] == [{"network"}, set()]


async def test_missing_sandbox_is_stated(user, server, command_tool):
    command_tool.sandbox_state = "None: bubblewrap is not installed"
    text = get_label_text(await request_command(user, server))
    assert "No sandbox." in text
    assert "bubblewrap is not installed" in text


@pytest.mark.parametrize("button_names", [["Apply"], ["Discard", "Allow once"]])
async def test_preview_is_applied_or_discarded(user, server, command_tool, button_names):
    await request_command(user, server)
    await user.click_widget("Preview")
    assert (await user.wait_for_widget("Changes")).text.endswith("-old\n+new")
    (await user.wait_for_widget("What would happen")).setCurrentIndex(1)
    assert (await user.wait_for_widget("Output")).text == "1 file formatted"
    assert command_tool.trial_states == ["engine"]
    assert command_tool.authorizations == []
    for name in button_names:
        await user.click_widget(name)
    await user.wait_until_idle()
    [authorization] = command_tool.authorizations
    assert bool(authorization.trial) == (button_names == ["Apply"])


@pytest.mark.parametrize("button_name", ["Cancel", "Deny", "Stop"])
async def test_running_preview_is_cancelled(user, server, command_tool, button_name):
    await request_command(user, server, "hang")
    await user.click_widget("Preview")
    await wait_until(lambda: command_tool.trial_states)
    assert not user.find_widget("Allow once")
    await user.click_widget(button_name)
    await wait_until(lambda: "cancelled" in command_tool.trial_states)
    assert command_tool.authorizations == []


async def test_failed_preview_shows_error_and_keeps_request(user, server):
    dialog = await request_command(user, server, "fail")
    await user.click_widget("Preview")
    await wait_until(lambda: "cannot be mounted" in get_label_text(dialog))
    assert await user.wait_for_approval() is dialog


async def test_refused_preview_shows_command_and_reason_without_apply(user, server, command_tool):
    dialog = await request_command(user, server, "refuse")
    await user.click_widget("Preview")
    await wait_until(lambda: "cannot be applied: it changes" in get_label_text(dialog))
    assert "Preview of: refuse" in get_label_text(dialog)
    buttons = [button for button in dialog.findChildren(QPushButton) if button.isVisible()]
    assert "Apply" not in [button.text() for button in buttons]
    await user.click_widget("Discard")
    await user.click_widget("Allow once")
    await user.wait_until_idle()
    assert [authorization.trial for authorization in command_tool.authorizations] == [None]
