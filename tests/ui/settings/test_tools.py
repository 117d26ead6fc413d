import json
import sys

from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import wait_until


async def open_tab(user, index):
    await user.click_widget("Settings")
    tabs = await user.wait_for_widget("Settings pages")
    tabs.setCurrentIndex(index)
    return tabs.currentWidget()


async def test_pasted_mcp_server_is_confirmed_started_and_called(user, server):
    page = await open_tab(user, 3)
    config = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    (await user.wait_for_widget("Server JSON")).setPlainText(
        json.dumps({"mcpServers": {"clock": config}})
    )
    await user.click_widget("Add…")
    await user.click_widget("Add and start")
    await wait_until(lambda: page.state_label.text_label.text() == "running")
    assert sys.executable in page.details.text
    assert "clock.get_current_time" in page.details.text
    await user.click_widget("Close")
    server.queue_responses(
        make_tool_call_response("clock.get_current_time", timezone="UTC"),
        make_text_response("Noted."),
    )
    await user.send_message("Time?")
    await user.wait_for_approval()
    await user.click_widget("Allow once")
    await user.wait_until_idle()
    assert user.calls == [("clock.get_current_time", "ok")]


async def test_mcp_page_keeps_invalid_json_and_shows_startup_error(user):
    page = await open_tab(user, 3)
    await user.type_text("Server JSON", '{"mcpServers": {"a": ')
    await user.click_widget("Add…")
    assert page.status.text.startswith("Line 1")
    assert page.json_editor.text == '{"mcpServers": {"a": '
    config = {"command": sys.executable, "args": ["-c", "raise SystemExit('no ' + 'licence')"]}
    page.json_editor.setPlainText(json.dumps({"a": config}))
    await user.click_widget("Add…")
    await user.click_widget("Add and start")
    await wait_until(lambda: page.state_label.text_label.text() == "failed")
    assert "no licence" in page.details.text
    await user.click_widget("Remove…")
    await user.click_widget("Remove")
    await wait_until(lambda: page.server_list.count() == 1)
    await user.click_widget("Close")


async def test_python_file_is_executed_only_after_trust(user, tmp_path):
    ran, file = tmp_path / "ran", tmp_path / "store.py"
    file.write_text(
        f"from hookbench.engine.tools.python import tool\nopen({str(ran)!r}, 'w').close()\n"
        "@tool\ndef stock(part: str) -> int:\n    return 3\n"
    )
    page = await open_tab(user, 4)
    await user.click_widget("Trust a file…")
    await user.select_file(file)
    await user.wait_for_widget("Trust")
    assert not ran.exists()
    await user.click_widget("Trust")
    await wait_until(page.table.topLevelItemCount)
    assert page.table.topLevelItem(0).text(1) == "store.stock"
    await user.click_widget("Close")
