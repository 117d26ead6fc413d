import pytest

from hookbench.engine.traces.exports.export import save_trace
from hookbench.ui.chat.changes.formatting import count_changed_lines
from hookbench.ui.chat.transcript.rows import ChangesRow, ToolCallRow
from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import wait_until
from tests.support.window_changes import (
    expand_card,
    make_command_response,
    make_write_response,
    reveal_row,
    run_changing_turn,
)


async def get_line_counts(card):
    return (await wait_until(lambda: card.line_count_label)).text


async def test_each_card_shows_its_own_diff_after_restart(
    launch_window, permissive_settings, server
):
    async with launch_window() as user:
        writes = (make_write_response("a.txt", text) for text in ("one\n", "two\nthree\n"))
        await run_changing_turn(user, server, *writes)
        assert await get_line_counts(await reveal_row(user, ToolCallRow, 0)) == "+1 \u22120"
    async with launch_window() as user:
        card = await expand_card(user)
        assert await get_line_counts(card) == "+2 \u22121"
        assert card.summary_label.text() == "a.txt"
        assert card.diff_section.diff_view.text.endswith("-one\n+two\n+three")
        assert (await reveal_row(user, ChangesRow)).title_label.text() == "1 file changed"


async def test_command_card_describes_binary_mode_and_link_changes(user, server, workspace):
    (workspace / "run.sh").write_text("true\n")
    command = r"printf 'a\0b' > data.bin; chmod 755 run.sh; ln -s run.sh link; echo hi > a.txt"
    await run_changing_turn(user, server, make_command_response(command))
    card = await expand_card(user)
    assert await get_line_counts(card) == "4 files +1 \u22120"
    notes = card.diff_section.notes_label.text().splitlines()
    assert [note.partition(":")[0] for note in notes] == [
        "data.bin (created)",
        "link (created)",
        "run.sh (modified)",
    ]
    assert "755" in notes[2]


async def test_command_without_changes_has_no_diff_and_no_changes_row(user, server):
    server.queue_responses(make_command_response("seq 3"), make_text_response("Done."))
    await user.run_turn("Go")
    await user.chat_page.transcript.changes.reload_summary()
    card = await expand_card(user)
    assert card.summary_label.text() == "seq 3"
    assert card.diff_section.isHidden()
    assert not user.get_rows(ChangesRow)


async def test_card_stays_expanded_when_its_call_finishes(user, server, workspace):
    command = "until [ -e signal ]; do sleep 0.02; done"
    server.queue_responses(make_command_response(command), make_text_response("Done."))
    await user.send_message("Go")
    await expand_card(user)
    (workspace / "signal").touch()
    await user.wait_until_idle()
    assert (await reveal_row(user, ToolCallRow)).diff_section is not None


async def test_header_shows_first_line_of_error(user, server):
    server.queue_responses(
        make_tool_call_response("files.read", path="missing.txt"), make_text_response("Done.")
    )
    await user.run_turn("Go")
    card = await reveal_row(user, ToolCallRow)
    assert card.summary_label.text() == "missing.txt"
    assert card.reason_label.isVisible()
    assert card.row.result.startswith(card.reason_label.text()[:20])


async def test_imported_trace_says_that_content_is_missing(user, server, home, tmp_path):
    await run_changing_turn(user, server, make_write_response("a.txt"))
    save_trace(home.journal, user.chat_page.live_chat.id, path := tmp_path / "trace.jsonl")
    await user.click_menu_item("Export", "Import")
    await user.select_file(path)
    await wait_until(lambda: not user.get_rows(ChangesRow))
    card = await expand_card(user)
    assert "imported trace" in card.diff_section.notes_label.text()
    assert not user.find_widget("Undo the file changes")


@pytest.mark.parametrize(
    ("diff", "expected"),
    [("", (0, 0)), ("--- a\n+++ a\n@@ -1,2 +1 @@\n--- x\n-y\n+++ z\n", (1, 2))],
)
def test_line_counts_exclude_only_the_header(diff, expected):
    assert count_changed_lines([diff]) == expected


async def test_chat_opens_before_its_changes_are_loaded(launch_window, permissive_settings, server):
    async with launch_window() as user:
        await run_changing_turn(user, server, make_write_response("a.txt"))
        await run_changing_turn(user, server, make_write_response("b.txt"))
        transcript, live_chat = user.chat_page.transcript, user.chat_page.live_chat
        expected_keys = [row.key for row in transcript.rows]
        transcript.set_chat(None)
        async with transcript.changes._load_lock:
            transcript.set_chat(live_chat)
            await wait_until(lambda: user.replies == ["Done.", "Done."])
            assert not user.get_rows(ChangesRow)
        await wait_until(lambda: [row.key for row in transcript.rows] == expected_keys)
