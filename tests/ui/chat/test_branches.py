import threading
from contextlib import closing

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QWidget

from hookbench.engine.events import TurnStarted
from hookbench.engine.journal.store import Journal
from hookbench.ui.chat.transcript.rows import FooterRow, GapRow, NoticeRow, PromptRow, RichTextRow
from tests.support.history import fill_conversation
from tests.support.server import make_error_response, make_text_response, make_tool_call_response
from tests.support.window import wait_until


def get_prompt_texts(user):
    return [row.text for row in user.get_rows(PromptRow)]


def get_message_contents(request):
    return [message["content"] for message in request["messages"]]


def is_row_visible(user, key):
    transcript = user.chat_page.transcript
    widget = transcript.find_row_widget(key)
    return widget and transcript.viewport().rect().contains(widget.pos())


async def click_row_button(user, row, name):
    widget = await wait_until(lambda: user.chat_page.transcript.find_row_widget(row.key))
    [control] = [child for child in widget.findChildren(QWidget) if child.accessibleName() == name]
    await wait_until(control.isEnabled)
    user.qtbot.mouseClick(control, Qt.MouseButton.LeftButton)


def read_user_message_ids(home, conversation_id):
    with closing(Journal(home.journal)) as journal:
        head_message_id = journal.get_conversation(conversation_id).head_message_id
        lineage = journal.get_lineage(conversation_id, head_message_id)
    return [message_id for message_id, role in lineage if role == "user"]


async def test_regenerate_keeps_both_replies_and_continues_active_branch(user, server):
    server.queue_responses(
        make_text_response("Red."), make_text_response("Blue."), make_text_response("Fine.")
    )
    await user.run_turn("A colour")
    await user.click_widget("Regenerate")
    await user.wait_for_widget("Version 2 of 2 of the reply")
    assert (get_prompt_texts(user), user.replies) == (["A colour"], ["Blue."])
    assert server.requests[1]["messages"] == server.requests[0]["messages"]
    assert not user.find_widget("Next version of the reply")
    assert not user.get_rows(PromptRow)[0].versions
    await user.click_widget("Previous version of the reply")
    await user.wait_for_widget("Version 1 of 2 of the reply")
    await user.run_turn("Good")
    assert get_message_contents(server.requests[2]) == ["A colour", "Red.", "Good"]


async def test_edit_creates_branch_and_restores_draft(user, server):
    server.queue_responses(
        make_text_response("1"),
        make_text_response("2"),
        make_text_response("3"),
        make_text_response("4"),
    )
    for text in ("One", "Two", "Three"):
        await user.run_turn(text)
    await user.type_text("Message", "half a thought")
    await click_row_button(user, user.get_rows(PromptRow)[1], "Edit the message")
    await wait_until(lambda: user.chat_page.composer.text == "Two")
    await user.run_turn("Deux")
    await user.wait_for_widget("Version 2 of 2 of the message")
    assert get_message_contents(server.requests[3]) == ["One", "1", "Deux"]
    assert (user.chat_page.composer.text, user.chat_page.info_banner.text) == ("half a thought", "")
    await user.click_widget("Previous version of the message")
    await wait_until(lambda: get_prompt_texts(user) == ["One", "Two", "Three"])
    assert user.replies == ["1", "2", "3"]


async def test_up_key_edits_last_message_and_escape_cancels(user, server):
    server.queue_responses(make_text_response("1"))
    await user.run_turn("One")
    user.qtbot.keyClick(editor := user.chat_page.composer.editor, Qt.Key.Key_Up)
    await user.wait_for_widget("Cancel the edit")
    assert user.chat_page.composer.text == "One"
    user.qtbot.keyClick(editor, Qt.Key.Key_Escape)
    assert (user.chat_page.composer.text, user.chat_page.info_banner.text) == ("", "")


async def test_edit_keeps_branch_parent_after_send_error(user, server, home):
    server.queue_responses(make_text_response("1"), make_text_response("2"))
    await user.run_turn("One")
    user.chat_page.edit_last_message()
    await user.wait_for_widget("Cancel the edit")
    home.policy.write_text("{")
    await user.run_turn("Uno")
    assert user.chat_page.composer.text == "Uno"
    home.policy.unlink()
    await user.click_widget("Send")
    await wait_until(lambda: user.replies == ["2"])
    assert get_message_contents(server.requests[1]) == ["Uno"]


async def test_prompt_turn_is_regenerated_and_edited_as_command(user, server):
    server.queue_responses(
        make_text_response("Un"), make_text_response("Dau"), make_text_response("Tri")
    )
    await user.run_turn('/Translate language=Welsh Say "a\\b"')
    await user.click_widget("Regenerate")
    await user.wait_for_widget("Version 2 of 2 of the reply")
    assert server.requests[1] == server.requests[0]
    assert user.replies == ["Dau"]
    await user.click_widget("Edit the message")
    await user.wait_for_widget("Cancel the edit")
    command = user.chat_page.composer.text
    assert command.endswith(r'''.Translate language="Welsh" input="Say \"a\\b\""''')
    await user.run_turn(command.replace("Welsh", "Irish"))
    await user.wait_for_widget("Version 2 of 2 of the message")
    assert get_message_contents(server.requests[2]) == [
        t.replace("Welsh", "Irish") for t in get_message_contents(server.requests[0])
    ]


async def test_failed_regeneration_links_to_previous_version(user, server):
    server.queue_responses(
        make_text_response("Good."), make_error_response(400, {"error": {"message": "No"}})
    )
    await user.run_turn("Hi")
    user.chat_page.regenerate_last_reply()
    await user.click_widget("Previous version of the reply")
    await wait_until(lambda: user.replies == ["Good."])


async def test_branch_controls_are_disabled_during_turn(user, server):
    server.queue_responses(
        make_text_response("1"),
        make_text_response("2"),
        make_text_response("So far", resume := threading.Event()),
    )
    await user.run_turn("One")
    await user.click_widget("Regenerate")
    await user.wait_for_widget("Previous version of the reply")
    await user.send_message("Two")
    await wait_until(lambda: len(user.get_rows(RichTextRow)) == 2)
    names = ("Regenerate", "Edit the message", "Previous version of the reply")
    assert not any(map(user.find_widget, names))
    resume.set()
    await wait_until(lambda: all(map(user.find_widget, names)))


async def test_turn_with_tool_calls_has_one_footer_and_copyable_reply(user, server):
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2), make_text_response("It is **3**.")
    )
    await user.run_turn("Add")
    await user.click_widget("math.add: show details")
    arguments = await user.wait_for_widget("Arguments")
    assert await wait_until(lambda: arguments.text) == "a: 1\nb: 2"
    assert (await user.wait_for_widget("Result")).text == "3"
    assert len(user.get_rows(FooterRow)) == 1
    user.chat_page.copy_last_reply()
    assert QApplication.clipboard().text() == "It is **3**."


async def test_old_message_in_long_chat_is_revealed_edited_and_switched(
    launch_window, default_settings, home, server
):
    conversation_id = fill_conversation(home, turns=200, calls=0)
    async with launch_window() as user:
        message_ids = read_user_message_ids(home, conversation_id)
        user.chat_page.reveal_message(conversation_id, message_ids[20])
        await wait_until(lambda: is_row_visible(user, message_ids[20]))
        assert len(get_prompt_texts(user)) < 50
        server.queue_responses(make_text_response("Other."))
        await click_row_button(user, PromptRow(message_ids[20], "user", ""), "Edit the message")
        await user.wait_for_widget("Cancel the edit")
        await user.run_turn("Changed")
        assert get_message_contents(server.requests[0])[-3:] == [
            "Question 19",
            "An answer.",
            "Changed",
        ]
        await user.click_widget("Previous version of the message")
        await wait_until(lambda: is_row_visible(user, message_ids[20]))
        assert user.find_widget("Version 1 of 2 of the message")
        assert get_prompt_texts(user)[-1] == "Question 199"
        assert user.get_rows(GapRow)

        await user.click_widget("Next version of the message")
        await wait_until(lambda: get_prompt_texts(user)[-1] == "Changed")
        user.chat_page.reveal_message(conversation_id, message_ids[100])
        await wait_until(lambda: is_row_visible(user, message_ids[100]))
        assert read_user_message_ids(home, conversation_id) == message_ids


async def test_interrupted_turn_shows_notice_and_can_be_retried(
    launch_window, default_settings, home, server
):
    conversation_id = fill_conversation(home, turns=1)
    with closing(Journal(home.journal)) as journal:
        journal.record_event(conversation_id, TurnStarted("tester"))
    async with launch_window() as user:
        user.chat_page.open_chat(conversation_id)
        [notice] = await wait_until(lambda: user.get_rows(NoticeRow))
        assert "interrupted" in notice.text
        server.queue_responses(make_text_response("Now."))
        await user.click_widget("Try again")
        await wait_until(lambda: user.replies == ["Now."])


async def test_imported_chat_is_read_only(launch_window, default_settings, home):
    conversation_id = fill_conversation(home, turns=1)
    with closing(Journal(home.journal)) as journal, journal.database.begin_write() as db:
        db.execute("UPDATE conversations SET origin = 'a file'")
    async with launch_window() as user:
        user.chat_page.open_chat(conversation_id)
        await user.wait_for_widget("Copy the reply")
        assert "imported" in user.chat_page.info_banner.text
        assert not any(map(user.find_widget, ("Message", "Regenerate", "Edit the message")))
        await user.click_widget("New chat")
        await user.wait_for_widget("Message")
        assert user.chat_page.info_banner.text == ""
