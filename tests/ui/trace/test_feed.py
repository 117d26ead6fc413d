from hookbench.ui.trace import feed
from tests.support.server import make_text_response
from tests.support.window import wait_until


async def test_feed_evicts_old_turns_and_reloads_them_on_scroll(user, server, monkeypatch):
    def get_turn_numbers():
        return [
            node.turn_number for node in user.chat_page.trace.model.root_nodes if node.turn_number
        ]

    monkeypatch.setattr(feed, "_PAGE_SIZE", 40)
    user.chat_page.trace.view.setMaximumHeight(200)
    for _ in range(15):
        server.queue_responses(make_text_response("Yes"))
        await user.run_turn("Go")
    await wait_until(lambda: get_turn_numbers()[0] > 1 and get_turn_numbers()[-1] == 15)
    scroll_bar = user.chat_page.trace.view.verticalScrollBar()

    def scroll_to_start():
        scroll_bar.setValue(1)
        scroll_bar.setValue(0)
        return get_turn_numbers() == list(range(1, 16))

    await wait_until(scroll_to_start)
