import json
import re
import time

from hookbench.engine.home import RESOURCES
from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from tests.support.sandbox import require_sandbox
from tests.support.server import make_text_response, make_tool_call_response


def test_changes_undo_redo_and_delete(hookbench, server, model_options, workspace, home):
    (workspace / "a.txt").write_text("old\n")
    server.queue_responses(
        make_tool_call_response("files.read", path="a.txt"),
        make_text_response("Read."),
        make_tool_call_response("files.write", path="a.txt", content="new\n"),
        make_tool_call_response("files.write", path="b.txt", content="b\n"),
        make_text_response("Done."),
    )
    policy = RESOURCES / "policies" / "trusted-workspace.json"
    options = *model_options, "--workspace", workspace, "--policy", policy
    conversation = hookbench("ask", "Read.", "--json", *options).json["conversation"]
    # The second process knows which version of a.txt the model read.
    summary = hookbench("ask", "Write.", "--conversation", conversation, *options).err
    assert re.search(f"2 files changed\n.*\n.*hookbench undo {conversation} --turn 2\n$", summary)

    files = hookbench("changes", conversation, "--json").json["files"]
    assert [(file["path"], file["change_type"], file["turn"]) for file in files] == [
        ("a.txt", "modified", 2),
        ("b.txt", "created", 2),
    ]
    output = hookbench("changes", conversation, "--diff", "--file", "a.txt").out
    assert "-old\n+new" in output and "b.txt" not in output

    (workspace / "b.txt").write_text("user\n")
    result = hookbench("undo", conversation, "--json").json
    assert result["restored"] == ["a.txt"]
    assert result["skipped"] == [{"path": "b.txt", "reason": "changed since its recorded version"}]
    assert (workspace / "a.txt").read_text() == "old\n"
    assert "restored  a.txt" in hookbench("redo", conversation).out
    assert "--force --file PATH" in hookbench("undo", conversation).out
    assert "removed   b.txt" in hookbench("undo", conversation, "--force").out
    assert hookbench("undo", conversation, "--turn", "3").returncode == 2

    (home.root / "attached").mkdir()
    (home.root / "attached" / f"{conversation}.jsonl").write_text("{}")
    (home.root / "window.ini").write_text(f"[drafts]\n{conversation}=unsent\n")
    assert hookbench("trace", "delete", conversation).returncode == 0
    assert "unsent" not in (home.root / "window.ini").read_text()
    assert not [*home.root.rglob("*.jsonl"), *home.checkpoints.glob("*.sqlite3*")]


def test_killed_turn_keeps_its_attribution(
    start_command, hookbench, server, model_options, workspace, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    require_sandbox()
    (workspace / "a").write_text("a\n")
    rules = {"rules": [{"id": "allow", "action": "allow", "tool": "shell.run"}]}
    policy = json.loads(DEFAULT_POLICY_PATH.read_text())
    next(b for b in policy["bindings"] if b["kind"] == "hookbench.rules")["config"] = rules
    (policy_path := tmp_path / "policy.json").write_text(json.dumps(policy))
    command = "echo agent >> a; touch started; sleep 60"
    server.queue_responses(make_tool_call_response("shell.run", command=command))
    options = "--workspace", workspace, "--policy", policy_path, "--enable", "shell.run"
    process = start_command("ask", "Run.", *model_options, *options)
    while not (workspace / "started").exists():
        assert process.poll() is None
        time.sleep(0.01)
    (workspace / "during").write_text("user")
    process.kill()
    process.wait()
    (workspace / "after").write_text("user")
    [conversation] = hookbench("trace", "list", "--json").json
    result = hookbench("undo", conversation["id"], "--json").json
    assert (result["restored"], result["skipped"], result["unverified"]) == (
        ["a", "started"],
        [],
        [],
    )
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "after", "during"]
