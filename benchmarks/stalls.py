"""Exercises the window's features with clicks and keys, and prints each one's longest stall.

Usage: python -m benchmarks.stalls

The chat has a trace of 100,000 steps. benchmarks.editor covers the editor.
"""

import asyncio

from PySide6.QtCore import QMimeData, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from benchmarks.qt import configure_model, measure_stall, run_in_qt
from benchmarks.workloads import MARKDOWN_REPLY
from hookbench.engine.home import Home
from hookbench.ui.app import open_window, tune_interpreter
from hookbench.ui.settings.dialog import PAGES
from tests.support.history import fill_conversation
from tests.support.server import (
    ChatServer,
    MockResponse,
    make_text_response,
    make_tool_call_response,
)
from tests.support.window import WindowDriver, wait_until


async def measure_chat_view(user, server):
    page = user.chat_page
    async with measure_stall("Open the long chat"):
        await user.click_item("Chats list", "Question 0")
        await wait_until(lambda: page.transcript.rows and page.trace.model.root_nodes)
    chunks = [MARKDOWN_REPLY[offset : offset + 4] for offset in range(0, len(MARKDOWN_REPLY), 4)]
    server.queue_responses(
        MockResponse([b"".join(make_text_response(*chunks * (20_000 // len(chunks))).chunks)])
    )
    async with measure_stall("Stream 20,000 chunks at once"):
        await user.run_turn("Go")
    server.queue_responses(make_text_response("Again."))
    async with measure_stall("Regenerate"):
        page.regenerate_last_reply()
        await wait_until(lambda: "Again." in user.replies)
    async with measure_stall("Switch the branch"):
        await user.click_widget("Previous version of the reply")
        await wait_until(lambda: "Again." not in user.replies)
    server.queue_responses(
        make_tool_call_response("files.write", path="big.md", content=MARKDOWN_REPLY * 50),
        make_text_response("Written."),
    )
    async with measure_stall("Ask for approval, with a diff of 500 lines"):
        await user.send_message("Write")
        await user.wait_for_approval()
    async with measure_stall("Approve"):
        await user.click_widget("Allow once")
        await user.wait_until_idle()
    (pasted := QMimeData()).setText(MARKDOWN_REPLY * 5000)
    async with measure_stall("Paste 1 MB"):
        page.composer.editor.insertFromMimeData(pasted)
        await wait_until(lambda: page.composer.draft_message.attachments)
    async with measure_stall("List the prompt commands"):
        await user.type_text("Message", "/")
        await asyncio.sleep(0.5)
    await user.type_text("Message", "")
    async with measure_stall("Search, with nothing indexed yet"):
        await user.type_text("Search chats", "question 17")
        await user.click_item("Chats list", "Question")
        await asyncio.sleep(3)
    await user.type_text("Search chats", "")


async def measure_trace_panel(user, directory):
    trace = user.chat_page.trace
    async with measure_stall("Inspect a request"):
        await user.click_item("Trace", "pre_model_call")
        await user.wait_for_widget("The selected step")
    async with measure_stall("Filter the trace for its first turn"):
        await user.type_text("Filter the steps", "question 0")
        await wait_until(lambda: trace.filtered_feed.model.root_nodes)
    await user.click_widget("Clear the filter")
    async with measure_stall("Filter it by point"):
        await user.click_menu_item("Filter by", "pre_tool_call")
        await wait_until(lambda: len(trace.filtered_feed.model.root_nodes) > 1)
    await user.click_widget("Clear the filter")
    for menu_text in ("Signed JSONL", "HTML report", "spans"):
        await user.click_menu_item("Export", menu_text)
        async with measure_stall(f"Export: {menu_text}"):
            await user.select_file(target := directory / menu_text)
            await wait_until(target.exists)
    await user.click_menu_item("Export", "Import")
    async with measure_stall("Import"):
        await user.select_file(directory / "Signed JSONL")
        await wait_until(lambda: "Verified" in trace.status_banner.text)


async def measure_other_views(user):
    window = user.window
    for name in ("Plugins", "Policy"):
        async with measure_stall(f"First opening of {name}"):
            await user.click_widget(name)
            await wait_until(lambda name=name: window.current_view == name.lower())
            await asyncio.sleep(0.5)
    async with measure_stall("Try the policy on past chats, for 5 s"):
        await user.click_widget("Try on past conversations")
        await asyncio.sleep(5)
    await user.click_widget("Close")
    await user.click_widget("Chats")
    await asyncio.sleep(1)
    for page, title in PAGES.items():
        async with measure_stall(f"Settings: {title}"):
            window.show_view(page)
            await user.wait_for_widget("Close")
        await user.click_widget("Close")
    async with measure_stall("Command palette"):
        window.open_palette()
    QTest.keyClick(QApplication.activePopupWidget(), Qt.Key.Key_Escape)
    async with measure_stall("Change the theme"):
        await window.app_context.update_settings(lambda _: {"theme": "dark"})
    async with measure_stall("Resize"):
        window.resize(1024, 700)


async def main(directory, theme):
    home = Home(directory / "home")
    (workspace := directory / "workspace").mkdir()
    with ChatServer() as server:
        configure_model(home, server)
        fill_conversation(
            home, 6250, calls=3, answer=MARKDOWN_REPLY, setup={"workspace": str(workspace)}
        )
        async with open_window(home, theme) as window:
            tune_interpreter()
            async with measure_stall("Preload modules after startup"):
                await asyncio.sleep(3)
            user = WindowDriver(window, QTest)
            await measure_chat_view(user, server)
            await measure_trace_panel(user, directory)
            await measure_other_views(user)


if __name__ == "__main__":
    run_in_qt(main)
