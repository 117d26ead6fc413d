import json

import keyring
import keyring.backends.fail
import pytest

from hookbench.engine.settings import SettingsFile
from tests.support.server import make_error_response, make_text_response, make_tool_call_response
from tests.support.window import wait_until

KEY = "a-key-for-" + "this-test-only"
MODEL_LIST_RESPONSE = {"data": [{"id": "alpha"}, {"id": "beta"}]}


async def add_model(user, server):
    await user.click_widget("Settings")
    await user.type_text("Address", server.url)
    await user.type_text("Key", KEY)
    return (await user.wait_for_widget("Settings pages")).currentWidget()


async def test_profile_form_lists_tests_and_saves_key_to_keychain(
    launch_window, server, home, system_keychain
):
    server.routes["/v1/models"] = make_error_response(200, MODEL_LIST_RESPONSE)
    async with launch_window() as user:
        page = await add_model(user, server)
        await user.click_widget("List the models")
        await wait_until(lambda: page.job.status_banner.text == "The server lists 2 models.")
        await user.select_option("Models", "beta")
        await user.click_widget("Test")
        await wait_until(lambda: page.job.status_banner.text.startswith("It is ready."))
        await user.click_widget("Save")
        await wait_until(lambda: page.job.status_banner.text.startswith("Saved."))
        await user.click_widget("Close")
        server.queue_responses(make_text_response("Hello."))
        await user.run_turn("Hi")
    assert server.requests[0]["model"] == "beta"
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert list(system_keychain.passwords.values()) == [KEY]
    assert not [p for p in home.root.iterdir() if p.is_file() and KEY.encode() in p.read_bytes()]


async def test_save_warns_when_keychain_is_unavailable(launch_window, server):
    keyring.set_keyring(keyring.backends.fail.Keyring())
    async with launch_window() as user:
        page = await add_model(user, server)
        await user.type_text("Model name", "alpha")
        await user.click_widget("Save")
        await wait_until(lambda: "until you quit" in page.job.status_banner.text)
        await user.click_widget("Close")
    async with launch_window() as user:
        user.window.app_context.model_settings_requested.emit("alpha")
        key = await user.wait_for_widget("Key")
        await wait_until(lambda: "is missing" in key.placeholderText())
        await user.click_widget("Close")


@pytest.mark.parametrize(
    ("address", "expected_error"),
    [("localhost:1", "The address must look like"), (None, "refused the key")],
)
async def test_connection_test_shows_error(launch_window, server, address, expected_error):
    server.routes["/v1/models"] = make_error_response(401, {"error": "no"})
    async with launch_window() as user:
        page = await add_model(user, server)
        await user.type_text("Address", address or server.url)
        await user.type_text("Model name", "alpha")
        await user.click_widget("Test")
        assert expected_error in await wait_until(lambda: page.job.status_banner.text)
        await user.click_widget("Close")


async def test_first_run_recommends_running_server(launch_window, server, monkeypatch):
    monkeypatch.setenv("HOOKBENCH_LOCAL_SERVERS", f"vllm={server.url}")
    server.routes["/v1/models"] = make_error_response(200, MODEL_LIST_RESPONSE)
    async with launch_window() as user:
        assert (await user.wait_for_widget("Use vLLM")).property("styleClass") == "primary"
        await user.select_option("Model at vLLM", "beta")
        await user.click_widget("Use vLLM")
        server.queue_responses(make_text_response("Hello."))
        await user.run_turn("Hi")
        assert user.replies == ["Hello."]
    assert server.requests[0]["model"] == "beta"


async def test_downloads_page_lists_and_deletes_file(user, home):
    (file := home.models / "owner" / "repo" / "m.gguf").parent.mkdir(parents=True)
    file.write_bytes(bytes(3_000_000))
    await user.click_widget("Settings")
    (await user.wait_for_widget("Settings pages")).setCurrentIndex(1)
    table = await user.wait_for_widget("Downloads")
    item = await wait_until(lambda: table.topLevelItem(0))
    assert [item.text(i) for i in range(3)] == ["owner/repo/m.gguf", "3 MB", "complete"]
    await user.click_widget("Delete…")
    await user.click_widget("Delete")
    await wait_until(lambda: not table.topLevelItemCount())
    assert not file.exists()
    await user.click_widget("Close")


async def test_fitness_page_compares_modes_and_saves_best(user, server, home, tmp_path):
    schema = {"type": "dict", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    case = {
        "id": "one",
        "question": [[{"role": "user", "content": "Double 2"}]],
        "function": [{"name": "double", "description": "Double it.", "parameters": schema}],
        "ground_truth": [{"double": {"n": [2]}}],
    }
    (cases := tmp_path / "cases.jsonl").write_text(json.dumps(case))
    await user.click_widget("Settings")
    (await user.wait_for_widget("Settings pages")).setCurrentIndex(2)
    await user.click_menu_item("Cases", "BFCL")
    await user.select_file(cases)
    server.queue_responses(
        make_tool_call_response("double", n=3),
        make_text_response('<tool_call>{"name":"double","arguments":{"n":2}}</tool_call>'),
    )
    await user.click_widget("Measure")
    await user.wait_for_widget("Save the best")
    assert (await user.wait_for_widget("Right calls, native")).value() == 0
    assert (await user.wait_for_widget("Right calls, text")).value() == 100
    await user.click_widget("Save the best")
    await wait_until(lambda: SettingsFile(home.settings).read().profiles[0].calling == "text")
    await user.click_widget("Close")


async def test_rejected_key_links_to_model_settings(user, server):
    server.queue_responses(make_error_response(401, {"error": "no"}), make_text_response("Hello."))
    await user.run_turn("Hi")
    await user.click_widget("Model settings…")
    assert (await user.wait_for_widget("Name")).text() == "tester"
    await user.type_text("Key", KEY)
    await user.click_widget("Save")
    await wait_until(lambda: user.window.app_context.settings.profiles[0].keychain)
    await user.click_widget("Close")
    await user.click_widget("Try again")
    await wait_until(lambda: user.replies == ["Hello."])
    assert server.headers[1]["Authorization"] == f"Bearer {KEY}"


async def test_chats_continue_after_model_rename(user, server):
    server.queue_responses(*map(make_text_response, "1234"))
    await user.run_turn("Out of view")
    other = user.chat_page.live_chat
    await user.click_widget("New chat")
    await wait_until(lambda: not user.chat_page.live_chat)
    await user.run_turn("In view")
    user.window.app_context.model_settings_requested.emit("tester")
    await user.type_text("Name", "renamed")
    await user.click_widget("Save")
    await wait_until(lambda: user.window.app_context.settings.model == "renamed")
    await user.click_widget("Close")
    assert user.chat_page.setup_bar.model_name == "renamed"
    await user.run_turn("Again")
    assert user.replies == ["2", "3"]
    user.chat_page.open_chat(other.id)
    await wait_until(lambda: user.replies == ["1"])
    await user.run_turn("Again")
    assert user.replies == ["1", "4"]


async def test_downloads_page_suggests_models_after_first_run(user):
    user.window.show_view("downloads")
    assert await user.wait_for_widget("Get the starter model")
    await user.click_widget("Close")


async def test_model_removal_requires_confirmation(user, home):
    user.window.app_context.model_settings_requested.emit("tester")
    await user.click_widget("Remove…")
    await user.click_widget("Cancel")
    assert SettingsFile(home.settings).read().profiles
    await user.click_widget("Remove…")
    await user.click_widget("Remove")
    await wait_until(lambda: not user.window.app_context.settings.profiles)
    await user.click_widget("Close")
