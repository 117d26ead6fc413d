"""A new user's first session, from adding a model to restarting the app."""

import json
import threading

import pytest

from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.ui.chat.transcript.rows import FooterRow, PromptRow, RichTextRow
from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import wait_until


async def test_chat_approval_prompt_edit_and_export_persist_after_restart(
    launch_window, server, workspace, home, tmp_path
):
    rest_of_reply = threading.Event()
    async with launch_window() as user:
        await user.click_widget("Add a model…")
        await user.select_option("Kind", "Chat Completions")
        await user.type_text("Address", server.url)
        await user.type_text("Model name", "tester")
        await user.click_widget("Save")
        await wait_until(lambda: user.window.app_context.settings.model == "tester")
        await user.click_widget("Close")

        server.queue_responses(
            make_text_response("Hello, ", rest_of_reply, "**friend**."),
            make_text_response("Saying hello"),
        )
        await user.send_message("Hello there")
        await wait_until(lambda: user.get_rows(RichTextRow))
        assert user.get_rows(RichTextRow)[0].html == "<p>Hello,</p>\n"
        assert user.get_trace_steps()[-1] == ("post_model_call", "streaming")
        rest_of_reply.set()
        await user.wait_until_idle()
        assert user.replies == ["Hello, **friend**."]
        await user.click_item("Chats list", "Saying hello")

        await user.click_menu_item("Workspace", "Choose a folder")
        await user.select_file(workspace)
        server.queue_responses(
            make_tool_call_response("files.write", path="note.txt", content="hi\n"),
            make_text_response("Written."),
        )
        await user.send_message("Write hi to note.txt")
        await user.wait_for_approval()
        assert user.calls == [("files.write", "waiting")]
        assert user.get_trace_steps()[-1] == ("pre_tool_call", "waiting")
        assert not (workspace / "note.txt").exists()
        await user.click_widget("Allow once")
        await user.wait_until_idle()
        assert (workspace / "note.txt").read_text() == "hi\n"
        assert ("pre_tool_call", "approved") in user.get_trace_steps()
        assert {point for point, _ in user.get_trace_steps()} == {*POINTS, "note"}

        await user.click_menu_item("Export", "Signed JSONL")
        await user.select_file(export := tmp_path / "trace.jsonl")
        await wait_until(export.exists)
        lines = [json.loads(line) for line in export.read_bytes().splitlines()]
        assert {"path": "note.txt", "content": "hi\n"} in [line.get("value") for line in lines]

        await user.click_widget("Plugins")
        await user.click_item("Plugins list", "Proofread")
        await user.wait_for_widget("input")
        await user.type_text("Prompt", "Fix this: {{$input}}")
        await user.click_widget("Save")
        saved = home.prompts / "WritingPlugin" / "Proofread" / "skprompt.txt"
        await wait_until(lambda: not user.find_widget("Save"))
        assert saved.read_text() == "Fix this: {{$input}}"
        await user.type_text("input", "teh cat")
        server.queue_responses(make_text_response("the cat"))
        await user.click_widget("Run")
        plugins = user.window.plugin_page
        await wait_until(lambda: ("output", "allowed") in user.get_trace_steps(plugins))
        assert server.requests[-1]["messages"] == [{"role": "user", "content": "Fix this: teh cat"}]
        await user.click_widget("Chats")
        await user.type_text("Message", "half a thought")
        steps = user.get_trace_steps()

    async with launch_window() as user:
        await wait_until(lambda: user.replies and user.get_trace_steps())
        assert [row.text for row in user.get_rows(PromptRow)] == [
            "Hello there",
            "Write hi to note.txt",
        ]
        assert user.replies == ["Hello, **friend**.", "Written."]
        assert user.calls == [("files.write", "ok")]
        assert user.get_trace_steps() == [*steps, ("agent_shutdown", "allowed")]
        assert user.chat_page.composer.text == "half a thought"
        assert user.chat_page.setup_bar.setup.workspace == str(workspace)
        await user.click_widget("Plugins")
        await user.click_item("Plugins list", "Proofread")
        plugins = user.window.plugin_page
        await wait_until(lambda: plugins.runner.transcript.rows)
        assert plugins.editor.prompt.text == "Fix this: {{$input}}"
        assert [r.text for r in plugins.runner.transcript.rows if isinstance(r, FooterRow)] == [
            "the cat"
        ]


@pytest.mark.starter
async def test_starter_model_writes_file_after_approval(launch_window, starter, workspace):
    async with launch_window() as user:
        await user.click_widget("Get the starter model")
        await user.wait_for_widget("Message")
        await user.click_menu_item("Workspace", "Choose a folder")
        await user.select_file(workspace)
        await user.send_message("Write hello world to hello.txt")
        await user.wait_for_approval()
        await user.click_widget("Allow once")
        await user.wait_until_idle()
        assert "hello world" in (workspace / "hello.txt").read_text().lower()
        assert user.calls == [("files.write", "ok")]
        assert user.get_trace_steps()[-1] == ("output", "allowed")
