import os
import signal
import socket
import threading
from pathlib import Path

import psutil
import pytest

from hookbench.engine.chat import Chat
from hookbench.engine.journal.store import Branch
from tests.support.server import (
    HANG,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)

TURN_JSON_KEYS = {"conversation", "outcome", "text", "tool_calls", "records"}


def read_transcript(workbench):
    (stored,) = workbench.journal.list_conversations()
    return [
        (m.role, m.content) for m in Branch(workbench.journal, stored.id, stored.head_message_id)
    ]


def test_tool_turn_records_all_eight_interception_points(hookbench, model_options, server):
    server.queue_responses(
        make_tool_call_response("math.add", a=2, b=3), make_text_response("Five")
    )
    process = hookbench("ask", "2+3?", "--json", *model_options)
    assert (process.returncode, set(process.json)) == (0, TURN_JSON_KEYS)
    assert (process.json["outcome"], process.json["text"]) == ("completed", "Five")
    assert process.json["tool_calls"] == [
        {"name": "math.add", "args": {"a": 2, "b": 3}, "ran": True, "result": 5, "status": "ok"}
    ]
    records = process.json["records"]
    assert [record["sequence"] for record in records] == list(range(len(records)))
    assert list(dict.fromkeys(record["interception_point"] for record in records)) == [
        *("agent_startup", "input", "pre_model_call", "post_model_call"),
        *("pre_tool_call", "post_tool_call", "output", "agent_shutdown"),
    ]


def test_continued_conversation_reuses_model_and_reads_stdin(hookbench, model_options, server):
    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    conversation = hookbench("ask", "1", "--json", *model_options).json["conversation"]
    process = hookbench("ask", "-", "--conversation", conversation, stdin="\ufeffé\n".encode())
    assert (process.returncode, process.out, process.err) == (0, "Two\n", "")
    assert [m["content"] for m in server.requests[1]["messages"]] == ["1", "One", "é\n"]


def test_reply_streams_with_control_characters_escaped(start_command, model_options, server):
    server.queue_responses(
        make_tool_call_response("\x1b]0;title\a"),
        make_text_response("a\r", resume := threading.Event(), "\nb\x1b[2J\x9b\rc"),
    )
    process = start_command("ask", "Go", *model_options)
    assert process.read_until(process.stdout.fileno(), "a") == "a"
    resume.set()
    assert process.wait_for_exit().out == "\r\nb\\x1b[2J\\x9b\\x0dc\n"
    assert "\\x1b]0;title\\x07" in process.err


def test_denied_input_is_blocked_and_not_sent(hookbench, model_options, server, write_policy):
    policy = write_policy({"id": "no", "at": "input", "action": "deny", "message": "Not today."})
    process = hookbench("ask", "Go", "--json", "--policy", policy, *model_options)
    assert (process.returncode, process.json["outcome"], server.requests) == (3, "blocked", [])
    assert "Not today." in process.err


def test_denied_reply_is_not_printed_or_stored(
    hookbench, model_options, server, write_policy, workbench
):
    server.queue_responses(make_text_response("The hidden ", "word"))
    policy = write_policy({"id": "no", "at": "output", "text": "word", "action": "deny"})
    process = hookbench("ask", "Go", "--policy", policy, *model_options)
    assert (process.returncode, process.out) == (3, "")
    assert (
        "hidden"
        not in hookbench("trace", "export", workbench.journal.list_conversations()[0].id).out
    )


def test_connection_error_names_server_and_stores_message(hookbench, workbench):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unconnected_socket.getsockname()[1]}"
        process = hookbench(
            "ask", "Go", "--json", "--model=compatible:m", f"--base-url=http://{address}"
        )
    assert (process.returncode, process.json["outcome"]) == (1, "error")
    assert address in process.json["error"]
    assert read_transcript(workbench)[0] == ("user", "Go")


def test_authentication_error_does_not_print_key(hookbench, model_options, server, monkeypatch):
    monkeypatch.setenv("HOOKBENCH_API_KEY", key := "thewrongpassphrase")
    server.queue_responses(make_error_response(401, {"error": {"message": f"Unknown: {key}"}}))
    process = hookbench("ask", "Go", "--json", *model_options)
    assert (process.returncode, process.json["outcome"]) == (1, "error")
    assert "key" in process.err
    assert key not in process.out + process.err


@pytest.mark.parametrize(
    ("args", "stdin", "status", "expected_error"),
    [
        (["ask", "Go", "--policy", "broken.json"], b"", 1, "broken.json"),
        (["ask", "Go", "--plugins", "nowhere"], b"", 1, "nowhere: error: No such file"),
        (["ask", "Go", "--model", "nope"], b"", 2, 'no model "nope"'),
        (["ask", "Go", "--conversation", "nope"], b"", 2, "no conversation with the id nope"),
        (["ask", "Go", "--workspace", "nowhere"], b"", 2, "nowhere is not a directory"),
        (["ask", "Go", "--enable", "nope"], b"", 2, "--enable nope matches no tool"),
        (["ask", "Go", "--nope"], b"", 2, "unrecognized arguments: --nope"),
        (["ask", "-"], b" \n", 2, "The message is empty"),
        (["ask", "-"], b"caf\xe9", 2, "not UTF-8"),
        (["prompt", "run", "nowhere"], b"", 1, "nowhere is not a directory"),
        (["prompt", "run", ".", "--var", "x"], b"", 2, "is not NAME=VALUE"),
    ],
)
def test_startup_error_prints_turn_json_and_stores_nothing(
    hookbench, model_options, workbench, tmp_path, args, stdin, status, expected_error
):
    (tmp_path / "broken.json").write_text("{")
    process = hookbench(*args[:2], "--json", *model_options, *args[2:], stdin=stdin)
    assert expected_error in process.err
    assert expected_error in (summary := process.json).pop("error")
    assert (process.returncode, summary) == (
        status,
        {"conversation": None, "outcome": "error", "text": "", "tool_calls": [], "records": []},
    )
    assert workbench.journal.list_conversations(None) == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_cancels_turn_and_closes_socket(
    start_command, model_options, server, workbench, signal_number
):
    server.queue_responses(make_text_response("Half", HANG))
    process = start_command("ask", "Go", *model_options)
    process.read_until(process.stdout.fileno(), "Half")
    process.send_signal(signal_number)
    assert (process.wait_for_exit().returncode, process.err) == (1, "hookbench: Stopped.\n")
    assert server.client_disconnected.wait(20)
    assert read_transcript(workbench) == [
        ("user", "Go"),
        ("assistant", "Half"),
        ("notice", "Stopped."),
    ]


def test_closed_terminal_ends_running_shell_command(
    start_command, model_options, server, workspace, write_policy, workbench
):
    policy = write_policy()
    policy.write_text(policy.read_text().replace('"ask"', '"allow"'))
    os.mkfifo(workspace / "pipe")
    command = "(echo; sleep 20; echo alive) > pipe"
    server.queue_responses(make_tool_call_response("shell.run", command=command))
    options = ("--enable", "shell.run", "--workspace", workspace, "--policy", policy)
    master_fd, slave_fd = os.openpty()
    process = start_command("ask", "Go", *options, *model_options, stdout=slave_fd, stderr=slave_fd)
    os.close(slave_fd)
    with (workspace / "pipe").open() as pipe:  # It reaches EOF when the command has ended.
        pipe.readline()
        os.close(master_fd)  # From now on, each write to the terminal fails.
        process.send_signal(signal.SIGHUP)
        assert (process.wait(20), pipe.read()) == (1, "")
    assert read_transcript(workbench)[-1] == ("notice", "Stopped.")


def test_sighup_is_ignored_under_nohup(start_command, model_options, server):
    server.queue_responses(make_text_response("Half", resume := threading.Event(), " and half"))
    original_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        process = start_command("ask", "Go", *model_options)
    finally:
        signal.signal(signal.SIGHUP, original_handler)
    process.read_until(process.stdout.fileno(), "Half")
    process.send_signal(signal.SIGHUP)
    resume.set()
    assert (process.wait_for_exit().returncode, process.out) == (0, " and half\n")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_stdout_is_reported_without_traceback(start_command, model_options, server, workbench):
    def check_write_error(*arguments):
        with Path("/dev/full").open("wb") as full_device:
            process = start_command(*arguments, stdout=full_device)
        assert process.wait(60) == 1
        expected = b"hookbench: Cannot write to standard output: No space left on device.\n"
        assert process.stderr.read() == expected

    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    check_write_error("ask", "Go", *model_options)
    check_write_error("ask", "Go", "--json", *model_options)
    conversations = workbench.journal.list_conversations()
    assert [conversation.is_running for conversation in conversations] == [False, False]
    check_write_error("trace", "export", conversations[0].id)


def test_sigint_before_turn_prints_turn_json(start_command, model_options):
    process = start_command("ask", "-", "--json", *model_options)
    process.stdin.write(b"x" * (1 << 20))  # This exceeds the pipe's buffer, so it is being read.
    process.stdin.flush()
    while psutil.Process(process.pid).status() == psutil.STATUS_RUNNING:
        pass
    process.send_signal(signal.SIGINT)
    process.wait(20)
    assert (process.wait_for_exit().returncode, process.json["outcome"]) == (1, "cancelled")
    assert set(process.json) > TURN_JSON_KEYS


async def test_killed_turn_is_recovered_as_interrupted(
    start_command, model_options, server, workbench
):
    server.queue_responses(make_text_response("Half", HANG), make_text_response("Again"))
    process = start_command("ask", "Go", *model_options)
    process.read_until(process.stdout.fileno(), "Half")
    (stored,) = workbench.journal.list_conversations()
    assert "another turn" in (await Chat(workbench, stored.id).send("Too soon")).problem
    process.kill()
    process.wait()
    async with Chat(workbench, stored.id) as chat:
        assert read_transcript(workbench) == [
            ("user", "Go"),
            ("notice", "This turn was interrupted: the app exited before it finished."),
        ]
        assert workbench.journal.read_entries(stored.id)[-1].data["outcome"] == "error"
        assert (await chat.send("More")).text == "Again"


def test_refused_ask_does_not_change_conversation_setup(
    start_command, hookbench, model_options, server, workbench, workspace
):
    server.queue_responses(make_text_response("Half", HANG))
    running = start_command("ask", "Go", *model_options)
    running.read_until(running.stdout.fileno(), "Half")
    (before,) = workbench.journal.list_conversations()
    refused = hookbench(
        *("ask", "More", "--conversation", before.id, "--system", "Changed"),
        *("--workspace", workspace, "--enable", "shell.run"),
        *("--model", "compatible:other", "--base-url", server.url),
    )
    assert refused.returncode == 1 and "another turn" in refused.err
    assert workbench.journal.get_conversation(before.id).setup == before.setup


def test_accepted_ask_saves_changed_options(hookbench, model_options, server):
    server.queue_responses(*[make_text_response("Hello")] * 3)
    conversation = hookbench("ask", "1", "--json", *model_options).json["conversation"]
    hookbench("ask", "2", "--conversation", conversation, "--system", "Changed")
    hookbench("ask", "3", "--conversation", conversation)
    first_messages = [request["messages"][0]["content"] for request in server.requests]
    assert first_messages == ["1", "Changed", "Changed"]


def test_closed_stdout_ends_turn_without_traceback(start_command, model_options, server, workbench):
    server.queue_responses(make_text_response("a", resume := threading.Event(), "b"))
    process = start_command("ask", "Go", *model_options)
    process.read_until(process.stdout.fileno(), "a")
    process.stdout.close()
    resume.set()
    assert (process.wait(20), process.stderr.read()) == (1, b"")
    assert not workbench.journal.list_conversations()[0].is_running


def test_attachment_and_system_prompt_persist_across_turns(
    hookbench, model_options, server, tmp_path
):
    (tmp_path / "notes.txt").write_bytes("\ufeffMilk\r\n".encode())
    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    first = hookbench(
        "ask", "Read", "--attach", "notes.txt", "--system", "Be brief", "--json", *model_options
    )
    hookbench("ask", "More", "--conversation", first.json["conversation"])
    system, user, *_ = server.requests[-1]["messages"]
    assert system == {"role": "system", "content": "Be brief"}
    assert user["content"].startswith("[File: notes.txt]\nMilk")


@pytest.mark.parametrize(
    ("option", "expected_error"), [("--attach", "missing"), ("--preset", "no preset named missing")]
)
def test_error_names_missing_file_or_preset(hookbench, model_options, option, expected_error):
    process = hookbench("ask", "Hi", option, "missing", *model_options)
    assert process.returncode and expected_error in process.err
