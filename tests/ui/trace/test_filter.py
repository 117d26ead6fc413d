from tests.support.history import fill_conversation
from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import wait_until


def get_filtered_steps(user):
    turns = user.chat_page.trace.filtered_feed.model.root_nodes
    return [(turn.title, step.title) for turn in turns for step in turn.children]


async def test_filter_combines_fields_and_includes_new_turns(user, server):
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2),
        make_tool_call_response("text.trim", input=" x"),
        make_text_response("Done."),
    )
    await user.run_turn("Go")
    await user.click_menu_item("Filter by", "math.add")
    await wait_until(lambda: len(get_filtered_steps(user)) == 2)
    await user.click_menu_item("Filter by", "post_tool_call")
    await wait_until(lambda: get_filtered_steps(user) == [("Turn 1", "post_tool_call")])
    server.queue_responses(
        make_tool_call_response("math.add", a=3, b=4), make_text_response("Done.")
    )
    await user.run_turn("Again")
    await wait_until(lambda: len(get_filtered_steps(user)) == 2)
    await user.click_menu_item("Filter by", "denied")
    await wait_until(lambda: not user.find_widget("Steps found"))


async def test_clearing_filter_keeps_old_step_selected(launch_window, default_settings, home):
    fill_conversation(home, turns=120)
    async with launch_window() as user:
        await user.click_item("Chats list", "Question 0")
        await user.type_text("Filter the steps", "question 100")
        await wait_until(lambda: get_filtered_steps(user) == [("Turn 101", "input")])
        await user.type_text("Filter the steps", "question 0")
        await wait_until(lambda: get_filtered_steps(user) == [("Turn 1", "input")])
        await user.click_item("Steps found", "input")
        await user.click_widget("Clear the filter")
        view = user.chat_page.trace.view
        model = user.chat_page.trace.model
        step = await wait_until(
            lambda: view.selectedIndexes() and model.get_node(view.currentIndex())
        )
        assert (step.turn.title, step.title) == ("Turn 1", "input")


async def test_tree_groups_title_generation_steps(user, server):
    await user.window.app_context.update_settings(lambda _: {"titles": True})
    server.queue_responses(make_text_response("Paris."), make_text_response("French capital"))
    await user.run_turn("What is the capital of France?")
    root_nodes = user.chat_page.trace.model.root_nodes
    await wait_until(
        lambda: root_nodes[-1].children and root_nodes[-1].children[-1].title == "agent_shutdown"
    )
    assert [node.title for node in root_nodes] == ["agent_startup", "Turn 1", "Title generation"]
