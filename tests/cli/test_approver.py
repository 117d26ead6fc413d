import signal
import threading

import pytest

from tests.support.server import MockResponse, make_text_response, make_tool_call_response
from tests.support.tool_calls import make_calls_response

MENU = "remember always: "


def make_write_response(path="note.txt", content="hello"):
    return make_tool_call_response("files.write", path=path, content=content)


@pytest.fixture
def ask_arguments(model_options, workspace):
    return "ask", "Go", "--json", "--workspace", workspace, *model_options


def get_ran_flags(result):
    return [call["ran"] for call in result["tool_calls"]]


def test_prompt_shows_rule_arguments_and_diff_and_yes_allows(
    terminal, ask_arguments, server, workspace
):
    server.queue_responses(
        make_write_response(content="a\u202eb\x1b[2J\n"), make_text_response("Done")
    )
    terminal.run_command(*ask_arguments)
    output = terminal.answer_question(MENU, "")
    terminal.answer_question(MENU, "Yes")
    assert get_ran_flags(terminal.read_json_result()) == [True]
    for part in ("Allow files.write?", "ask-writes", "| path: note.txt", "| +a⟨U+202E⟩b⟨U+001B⟩"):
        assert part in output
    assert (workspace / "note.txt").read_text() == "a\u202eb\x1b[2J\n"


def test_denial_note_is_sent_to_model(terminal, ask_arguments, server, workspace):
    server.queue_responses(make_write_response(), make_text_response("Done"))
    terminal.run_command(*ask_arguments)
    terminal.answer_question(MENU, "n")
    terminal.answer_question("A note", "Not thére")
    assert get_ran_flags(terminal.read_json_result()) == [False]
    assert "Not thére" in server.requests[1]["messages"][-1]["content"]
    assert not any(workspace.iterdir())


def test_only_valid_edit_replaces_call(terminal, ask_arguments, server, workspace):
    server.queue_responses(make_write_response(), make_text_response("Done"))
    terminal.run_command(*ask_arguments)
    for edit, expected_output in {
        "{": "not JSON",
        "null": "cannot be null",
        '{"path": "a"}': "'content' is a required property",
        '{"path": "mine.txt", "content": "edited"}': "Review the new diff.",
    }.items():
        terminal.answer_question(MENU, "e")
        terminal.answer_question("on one line: ", edit)
        terminal.expect_output(expected_output)
    terminal.answer_question(MENU, "y")
    assert terminal.read_json_result()["tool_calls"][0]["args"] == {
        "path": "mine.txt",
        "content": "edited",
    }
    assert {p.name: p.read_text() for p in workspace.iterdir()} == {"mine.txt": "edited"}


@pytest.mark.parametrize(("key", "is_global"), [("c", False), ("a", True)])
def test_grant_applies_within_its_scope(terminal, hookbench, ask_arguments, server, key, is_global):
    server.queue_responses(
        make_write_response(), make_write_response(content="again"), make_text_response("Done")
    )
    terminal.run_command(*ask_arguments)
    terminal.answer_question(MENU, key)
    assert "note.txt" in terminal.answer_question("Remember which? ", "2")
    assert get_ran_flags(terminal.read_json_result()) == [True, True]

    server.queue_responses(
        make_write_response(), make_write_response("other.txt"), make_text_response("Done")
    )
    assert get_ran_flags(hookbench(*ask_arguments).json) == [is_global, False]
    (grant,) = hookbench("policy", "grants", "--json").json
    assert hookbench("policy", "revoke", grant["id"]).returncode == 0
    assert hookbench("policy", "grants", "--json").json == []


def test_pending_input_is_discarded_and_eof_denies(terminal, ask_arguments, server):
    server.queue_responses(
        MockResponse([release := threading.Event(), *make_write_response().chunks]),
        make_text_response("Done"),
    )
    terminal.run_command(*ask_arguments)
    terminal.send_keys("y\ny")
    terminal.expect_output("y\r\ny")  # The echo confirms that the terminal received the keys.
    release.set()
    terminal.answer_question(MENU, "")
    terminal.expect_output(MENU)
    terminal.send_keys("\x04")
    assert get_ran_flags(terminal.read_json_result()) == [False]


def test_sigint_during_approval_cancels_turn(terminal, ask_arguments, server):
    server.queue_responses(make_write_response())
    terminal.run_command(*ask_arguments)
    terminal.expect_output(MENU)
    terminal.process.send_signal(signal.SIGINT)
    result = terminal.read_json_result()
    assert (terminal.process.returncode, result["outcome"], get_ran_flags(result)) == (
        1,
        "cancelled",
        [False],
    )


def test_input_step_can_be_approved_and_edited(terminal, ask_arguments, server, write_policy):
    server.queue_responses(make_text_response("Done"))
    terminal.run_command(
        *ask_arguments, "--policy", write_policy({"id": "look", "at": "input", "action": "ask"})
    )
    assert "Send this message?" in terminal.answer_question("edit, then allow: ", "e")
    terminal.answer_question("on one line: ", '{"content": "Edited", "role": "user"}')
    assert terminal.read_json_result()["text"] == "Done"
    assert server.requests[0]["messages"][-1]["content"] == "Edited"


def test_call_is_denied_without_terminal(hookbench, ask_arguments, server, workspace):
    server.queue_responses(make_write_response(), make_text_response("Done"))
    process = hookbench(*ask_arguments, stdin=b"y\n")
    assert (process.returncode, get_ran_flags(process.json)) == (0, [False])
    assert "files.write blocked" in process.err
    assert not any(workspace.iterdir())


def test_queued_calls_are_decided_ahead(terminal, ask_arguments, server, workspace):
    calls = [("files.write", {"path": path, "content": "line\n" * 10}) for path in "abc"]
    server.queue_responses(make_calls_response(*calls), make_text_response("Done"))
    terminal.run_command(*ask_arguments)
    output = terminal.answer_question(MENU, "v")
    assert "(1 of 3)" in output
    assert "content: (50 characters" in output
    assert "|     line" in terminal.answer_question(MENU, "q")
    assert "(2 of 3)" in terminal.answer_question("decide later: ", "n")
    terminal.answer_question("A note", "")
    terminal.answer_question("decide later: ", "y")
    terminal.answer_question("then allow: ", "y")
    assert get_ran_flags(terminal.read_json_result()) == [True, False, True]
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "c"]


@pytest.mark.parametrize(("answer", "is_applied"), [("y", True), ("n", False)])
def test_command_shows_sandbox_options_and_preview(
    terminal, ask_arguments, server, workspace, answer, is_applied
):
    call = make_tool_call_response("shell.run", command="echo new > a; echo done")
    server.queue_responses(call, make_text_response("Done"))
    terminal.run_command(*ask_arguments, "--enable", "shell.run")
    output = terminal.expect_output(MENU)
    assert f"Directory: {workspace}" in output
    if "[p] preview" not in output:
        pytest.skip("No sandbox with an overlay can start here.")
    terminal.send_keys("1\n")
    assert "with network access" in terminal.answer_question(MENU, "1")
    terminal.answer_question(MENU, "p")
    assert "| +new" in terminal.expect_output("[n] discard: ")
    assert not (workspace / "a").exists()
    terminal.send_keys(f"{answer}\n")
    if not is_applied:
        terminal.answer_question(MENU, "n")
        terminal.answer_question("A note", "")
    terminal.read_json_result()
    assert (workspace / "a").exists() == is_applied


def test_refused_preview_does_not_offer_apply(terminal, ask_arguments, server, workspace):
    (workspace / "a").write_text("old\n")
    (workspace / "b").hardlink_to(workspace / "a")
    call = make_tool_call_response("shell.run", command="echo new >> a")
    server.queue_responses(call, make_text_response("Done"))
    terminal.run_command(*ask_arguments, "--enable", "shell.run")
    if "[p] preview" not in terminal.expect_output(MENU):
        pytest.skip("No sandbox with an overlay can start here.")
    terminal.send_keys("p\n")
    output = terminal.answer_question(MENU, "n")
    assert "cannot be applied" in output
    assert "Apply the preview?" not in output
    terminal.answer_question("A note", "")
    assert get_ran_flags(terminal.read_json_result()) == [False]
