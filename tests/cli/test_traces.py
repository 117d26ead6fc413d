import json

import pytest

from tests.support.server import make_text_response, make_tool_call_response


@pytest.fixture
def conversation_id(hookbench, model_options, server):
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2), make_text_response("Three")
    )
    return hookbench("ask", "Add", "--json", *model_options).json["conversation"]


@pytest.fixture
def export_path(hookbench, conversation_id, tmp_path):
    assert hookbench("trace", "export", conversation_id, "-o", "trace.jsonl").returncode == 0
    return tmp_path / "trace.jsonl"


def test_search_finds_chat_until_deleted(hookbench, conversation_id, home):
    assert hookbench("trace", "search", "thr").out == f"{conversation_id}  Three\n"
    assert hookbench("trace", "delete", conversation_id, "no-such-id").returncode == 2
    [hit] = hookbench("trace", "search", "thr", "--json").json
    assert (hit["conversation"], hit["snippet"]) == (conversation_id, "Three")
    assert hookbench("trace", "delete", conversation_id, "--json").json == {
        "deleted": [conversation_id]
    }
    assert hookbench("trace", "search", "thr", "--json").json == []
    assert b"Three" not in home.journal.read_bytes()


def test_verify_reports_signer_or_first_tampered_entry(hookbench, export_path):
    result = hookbench("trace", "verify", export_path)
    signer = hookbench("trace", "verify", export_path, "--json").json["signer"]
    assert (result.returncode, f"{signer} (this installation)" in result.out) == (0, True)
    other = hookbench("trace", "verify", export_path, "--signer", "0" * 32, "--json")
    assert (other.returncode, other.json["fault"]) == (1, "signer")
    export_path.write_text(
        export_path.read_text().replace('"Add"}\n{"type":"entry', '"Sub"}\n{"type":"entry')
    )
    result = hookbench("trace", "verify", export_path, "--json")
    assert (result.returncode, result.json["intact"], result.json["entry"]) == (1, False, 3)
    result = hookbench("trace", "import", export_path)
    assert result.returncode == 1
    assert "Verification failed, not imported" in result.err


def test_other_installation_imports_and_replays_export(
    hookbench, export_path, write_policy, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOOKBENCH_HOME", str(home := tmp_path / "other"))
    same = hookbench("trace", "replay", export_path, "--json")
    assert (same.returncode, same.json["changed"], same.json["unreplayable"]) == (0, [], [])
    deny_policy = write_policy({"id": "no-sums", "tool": "math.*", "action": "deny"})
    report = hookbench("trace", "replay", export_path, "--policy", deny_policy, "--json").json
    [change] = report["changed"]
    assert change == report["diverged"]
    assert change["after"] == {"decision": "deny", "reason": "rule:no-sums"}
    assert (len(server.requests), home.exists()) == (2, False)
    import_result = hookbench("trace", "import", export_path)
    assert "another installation" in import_result.err
    assert hookbench("trace", "export", import_result.out.strip()).out == export_path.read_text()


def test_otlp_export_prints_spans_and_validates_collector_options(
    hookbench, conversation_id, server
):
    export = "trace", "export", conversation_id, "--format", "otlp", "--turn", "1"
    assert "resourceSpans" in json.loads(hookbench(*export).out)
    assert hookbench("trace", "export", conversation_id, "--collector", server.url).returncode == 2
    assert hookbench(*export, "--collector", "localhost:4318").returncode == 2
