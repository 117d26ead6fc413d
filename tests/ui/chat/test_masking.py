from hookbench.ui.chat.transcript.rows import MaskingRow
from tests.support.server import make_text_response
from tests.support.window import wait_until

API_KEY = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def get_masked_counts(user):
    return [row.masked_count for row in user.get_rows(MaskingRow)]


async def test_chat_shows_masked_secret_live_and_after_restart(
    launch_window, default_settings, server
):
    server.queue_responses(make_text_response("password: example"))
    async with launch_window() as user:
        await user.run_turn(f"Is {API_KEY} valid?")
        assert get_masked_counts(user) == [1]
    async with launch_window() as user:
        await wait_until(lambda: user.replies == ["password: example"])
        assert get_masked_counts(user) == [1]
