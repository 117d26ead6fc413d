import pytest

from tests.support.server import make_text_response, make_tool_call_response
from tests.support.tool_calls import make_calls_response
from tests.support.window import wait_until
from tests.ui.approvals.helpers import get_label_text

LINES = "".join(f"line {number}\n" for number in range(40))


def make_writes_response(*paths):
    return make_calls_response(*(("files.write", {"path": p, "content": "x"}) for p in paths))


async def submit_decisions(user, *button_names):
    dialog = await user.wait_for_approval()
    await user.click_widget("Review all")
    for name in button_names:
        await user.click_widget(name)
    await user.click_widget("Submit decisions")
    await wait_until(lambda: user.window.approvals.dialog is not dialog)


async def test_each_queued_call_keeps_its_own_decision(user, server, workspace):
    server.queue_responses(make_writes_response(*"abcd"), make_text_response("Done."))
    await user.send_message("Go")
    assert "1 of 4" in get_label_text(await user.wait_for_approval())
    allow, deny = "Allow this call", "Deny this call"
    await submit_decisions(user, allow, "Decide later", deny, allow)
    assert "2 of 4" in get_label_text(await user.wait_for_approval())
    assert not user.find_widget("Remember")
    await user.click_widget("Allow once")
    await user.wait_until_idle()
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b", "d"]


@pytest.mark.parametrize(("second_line", "is_asked_again"), [(30, False), (11, True)])
async def test_edits_of_one_file_are_asked_again_only_if_a_hunk_changed(
    user, server, workspace, second_line, is_asked_again
):
    (workspace / "a").write_text(LINES)
    edits = {"line 10\n": "one\ntwo\n", f"line {second_line}\n": "three\n"}
    server.queue_responses(
        make_tool_call_response("files.read", path="a"),
        make_calls_response(
            *(("files.edit", {"path": "a", "old": old, "new": new}) for old, new in edits.items())
        ),
        make_text_response("Done."),
    )
    await user.send_message("Go")
    await submit_decisions(user, "Allow this call", "Allow this call")
    if is_asked_again:
        assert "changed after you decided" in get_label_text(await user.wait_for_approval())
        await user.click_widget("Allow once")
    await user.wait_until_idle()
    expected = LINES
    for old, new in edits.items():
        expected = expected.replace(old, new)
    assert (workspace / "a").read_text() == expected


async def test_decisions_end_with_a_stop(user, server, workspace):
    server.queue_responses(make_writes_response(*"abc"), make_writes_response("c"))
    await user.send_message("Go")
    await submit_decisions(user, "Deny this call", "Decide later", "Allow this call")
    await user.wait_for_approval()
    await user.click_widget("Stop")
    await user.wait_until_idle()
    await user.send_message("Again")
    await user.wait_for_approval()
    assert not any(workspace.iterdir())


async def test_back_discards_unsubmitted_decisions(user, server, workspace):
    server.queue_responses(make_writes_response(*"ab"))
    await user.send_message("Go")
    await user.click_widget("Review all")
    for name in ("Allow this call", "Allow this call", "Back", "Deny"):
        await user.click_widget(name)
    await wait_until(lambda: (d := user.window.approvals.dialog) and "2 of 2" in get_label_text(d))
    assert not any(workspace.iterdir())


async def test_queued_edits_are_labelled_with_line_numbers(user, server, workspace):
    (workspace / "a").write_text(LINES)
    edits = [("files.edit", {"path": "a", "old": f"line {n}\n", "new": "x\n"}) for n in (0, 30)]
    write = ("files.write", {"path": "b", "content": "x"})
    server.queue_responses(
        make_tool_call_response("files.read", path="a"), make_calls_response(*edits, write)
    )
    await user.send_message("Go")
    await user.click_widget("Review all")
    view = await user.wait_for_widget("Queued calls")
    labels = [view.item(index).text().partition("\n")[0] for index in range(view.count())]
    assert labels == ["1. a:1", "2. a:31", "3. b"]
