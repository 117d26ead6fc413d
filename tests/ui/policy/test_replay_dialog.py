from hookbench.ui.policy.replay_dialog import ReplayDialog
from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import find_visible_widgets, wait_until


async def run_replay(user):
    await user.click_widget("Try on past conversations")
    [dialog] = await wait_until(lambda: find_visible_widgets(ReplayDialog))
    return dialog, await wait_until(lambda: dialog.job.status_banner.text)


async def test_replay_uses_unsaved_policy_without_side_effects(user, server, home):
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2), make_text_response("Three.")
    )
    await user.run_turn("Add them")
    await user.click_widget("Policy")
    _, summary = await run_replay(user)
    assert summary.startswith("0 verdicts would change") and summary.endswith("1 conversation.")
    await user.click_widget("Close")

    await user.click_widget("Add a rule")
    await user.type_text("Name", "no-sums")
    await user.select_option("Action", "Deny")
    await user.type_text("Tools", "math.*")
    await user.click_widget("Done")
    dialog, summary = await run_replay(user)
    chat = dialog.rows.topLevelItem(0)
    assert (chat.text(0), summary[:22]) == ("Add them", "1 verdict would change")
    assert [chat.child(0).text(column) for column in range(4)] == [
        *("Turn 1, pre_tool_call", "math.add"),
        *("allow", "deny (rule:no-sums)"),
    ]
    assert "Replay diverges here" in chat.child(1).text(0)
    assert len(server.requests) == 2 and not home.policy.exists()
    await user.click_widget("Close")
