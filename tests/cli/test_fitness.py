import json

import pytest

from hookbench.engine.settings import SettingsFile
from tests.support.server import make_text_response, make_tool_call_response

SCHEMA = {"type": "dict", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
DOUBLE_TOOL = {"name": "maths.double", "description": "Double a number.", "parameters": SCHEMA}
TEXT_CALL = "<call>maths.double(n=2)</call>"


@pytest.fixture
def case_options(tmp_path):
    cases = [
        {"id": name, "question": [[{"role": "user", "content": text}]], "function": [DOUBLE_TOOL]}
        for name, text in {"simple_0": "Double 2", "irrelevance_0": "Hello"}.items()
    ]
    answer = {"id": "simple_0", "ground_truth": [{"maths.double": {"n": [2]}}]}
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    (tmp_path / "answers.jsonl").write_text(json.dumps(answer))
    return "--cases", "cases.jsonl", "--answers", "answers.jsonl"


def test_json_output_has_calls_and_summary(hookbench, server, model_options, case_options):
    server.queue_responses(make_tool_call_response("maths.double", n=2), make_text_response("Hi"))
    result = hookbench("fitness", *case_options, *model_options, "--json")
    assert (result.returncode, len(server.requests)) == (0, 2)
    call = {"name": "maths.double", "args": {"n": 2}, "valid": True}
    assert result.json["cases"] == [
        {"id": "simple_0", "calls": [call], "right": True},
        {"id": "irrelevance_0", "calls": [], "right": True},
    ]
    summary = result.json["summary"]
    assert summary["mode"] == "native"
    assert summary["right_calls"] == summary["right_refusals"] == {"count": 1, "total": 1}


def test_calls_are_not_scored_without_answers(hookbench, server, model_options, case_options):
    server.queue_responses(make_text_response(TEXT_CALL), make_text_response("Hi"))
    result = hookbench("fitness", *case_options[:2], *model_options, "--calling", "text", "--json")
    first, _ = result.json["cases"]
    assert (first["calls"][0]["args"], first["right"]) == ({"n": 2}, None)


def test_save_prints_table_and_stores_best_mode(
    hookbench, server, model_options, case_options, home
):
    server.queue_responses(
        make_tool_call_response("maths.double", n=3),
        make_text_response(TEXT_CALL),
        make_text_response("Hi"),
        make_text_response("Hi"),
    )
    result = hookbench("fitness", *case_options, *model_options, "--save")
    _, native, text_row, best = result.out.splitlines()
    assert ("0/1" in native, "0/1" in text_row, best) == (True, False, "Best: text")
    [saved] = SettingsFile(home.settings).read().profiles
    assert (saved.base_url, saved.calling) == (server.url, "text")


def test_save_fails_if_no_mode_makes_correct_call(
    hookbench, server, model_options, case_options, home
):
    server.queue_responses(*[make_text_response("Hi")] * 4)
    result = hookbench("fitness", *case_options, *model_options, "--save")
    assert (result.returncode, SettingsFile(home.settings).read().profiles) == (1, [])
    assert "none was saved" in result.err


def test_failed_case_is_reported_with_other_results(hookbench, server, model_options, case_options):
    server.queue_responses(make_tool_call_response("maths.double", n=2))
    result = hookbench("fitness", *case_options, *model_options, "--json")
    assert "no response is queued" in result.json["cases"][1]["error"]
    assert result.json["summary"]["failures"] == 1 and "irrelevance_0" in result.err


def test_invalid_options_and_malformed_file_are_reported(
    hookbench, model_options, case_options, tmp_path
):
    assert hookbench("fitness", *case_options[2:], *model_options).returncode == 2
    (tmp_path / "cases.jsonl").write_text("\n{")
    result = hookbench("fitness", *case_options, *model_options)
    assert result.returncode == 1 and "cases.jsonl:2: each line must be" in result.err
