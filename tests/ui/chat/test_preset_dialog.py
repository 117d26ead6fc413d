import pytest

from hookbench.engine.settings import SettingsFile
from tests.support.server import make_text_response
from tests.support.window import wait_until

PRESET_BUTTON = "System prompt and sampling"


async def send_and_get_settings(user, server):
    server.queue_responses(make_text_response("Fine."))
    await user.run_turn("Hi")
    request = server.requests[-1]
    tools = [tool["function"]["name"] for tool in request["tools"]]
    return request["messages"][0]["content"], request.get("temperature"), "math-add" in tools


async def open_new_chat(user):
    await user.click_widget("New chat")
    await wait_until(lambda: user.chat_page.live_chat is None)


async def test_system_prompt_and_sampling_apply_to_one_chat(user, server):
    await user.click_widget(PRESET_BUTTON)
    await user.type_text("System prompt", "Be brief.")
    await user.type_text("Temperature", "0")
    await user.click_widget("Apply")
    assert await send_and_get_settings(user, server) == ("Be brief.", 0, True)
    await open_new_chat(user)
    assert await send_and_get_settings(user, server) == ("Hi", None, True)


@pytest.mark.parametrize(
    ("name", "raw_value"), [("Temperature", "nan"), ("Top P", "1,5"), ("Max tokens", "0.5")]
)
async def test_dialog_names_invalid_number_and_keeps_input(user, name, raw_value):
    await user.click_widget(PRESET_BUTTON)
    await user.type_text("System prompt", "Be brief.")
    await user.type_text(name, raw_value)
    await user.click_widget("Apply")
    system = await user.wait_for_widget("System prompt")
    assert system.window().banner.text.startswith(f"{name} must be a")
    assert system.window().banner.text.endswith(f"got {raw_value!r}.")
    assert (system.text, user.chat_page.setup_bar.setup.system) == ("Be brief.", "")


async def test_dialog_saves_applies_and_deletes_preset(user, server, home):
    settings = SettingsFile(home.settings)
    user.chat_page.setup_bar.update_setup(switches={"math.add": False})
    await user.click_widget(PRESET_BUTTON)
    await user.type_text("System prompt", "Be brief.")
    await user.type_text("Temperature", "0.5")
    await user.type_text("Preset name", "Terse")
    await user.click_widget("Save preset")
    await user.wait_for_widget("Delete the preset")
    await user.select_option("Preset", "None")
    await user.click_widget("Apply")
    assert await send_and_get_settings(user, server) == ("Hi", None, True)

    await user.click_widget(PRESET_BUTTON)
    await user.select_option("Preset", "Terse")
    await user.toggle_checkbox("Use for new chats")
    await user.click_widget("Apply")
    assert await send_and_get_settings(user, server) == ("Be brief.", 0.5, False)
    assert (
        user.window.app_context.settings.create_chat_setup().preset
        == settings.read().presets["Terse"]
    )

    await user.click_widget(PRESET_BUTTON)
    await user.click_widget("Delete the preset")
    await wait_until(lambda: not user.find_widget("Delete the preset"))
    await user.click_widget("Cancel")
    assert (settings.read().presets, settings.read().preset) == ({}, "")
