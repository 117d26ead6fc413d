import signal
from xml.etree.ElementTree import parse

import pytest

from tests.support.prompt_tests import write_function_with_tests
from tests.support.server import HANG, make_text_response

CASES = """
- {name: renders, inputs: {word: hi}, prompt: [equals: Say hi]}
- {name: greets, inputs: {word: hi}, reply: [contains: hi]}
"""


@pytest.fixture
def function_directory(tmp_path):
    return write_function_with_tests(tmp_path / "P" / "F", CASES)


def get_statuses(process):
    return [
        (result["case"], result["model"], result["status"]) for result in process.json["results"]
    ]


def test_failure_is_printed_and_written_to_junit(
    hookbench, model_options, server, function_directory, tmp_path
):
    server.queue_responses(make_text_response("no\x1b[2J\npassed  ]]>"))
    process = hookbench(
        "prompt", "test", function_directory, *model_options, "--junit", "out/report.xml"
    )
    assert process.returncode == 1
    assert process.out.splitlines() == [
        "passed  P.F: renders",
        "FAILED  P.F: greets [compatible:m]",
        '        line 4: reply contains "hi": Substring not found.',
        r"        reply: no\x1b[2J passed ]]>",
        "1 passed, 1 failed",
    ]
    report = parse(tmp_path / "out" / "report.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("2", "1")


def test_selected_cases_repeat_on_each_model(hookbench, model_options, server, function_directory):
    server.queue_responses(*[make_text_response("hi")] * 4)
    options = ("--compare", "compatible:n", "--case", "GREET", "--repeat", "2", "--json")
    process = hookbench(
        "prompt", "test", function_directory / "tests.yaml", *model_options, *options
    )
    assert process.returncode == 0
    assert get_statuses(process) == [("greets", f"compatible:{name}", "passed") for name in "mn"]
    assert sorted(request["model"] for request in server.requests) == list("mmnn")
    assert [attempt["reply"] for attempt in process.json["results"][0]["attempts"]] == ["hi", "hi"]


@pytest.mark.parametrize(("options", "status"), [((), 2), (("--no-model",), 0)])
def test_skipped_cases_pass_only_with_no_model_option(
    hookbench, function_directory, options, status
):
    process = hookbench("prompt", "test", function_directory, "--json", *options)
    assert process.returncode == status
    assert get_statuses(process) == [("renders", None, "passed"), ("greets", None, "skipped")]


def test_blocked_case_exits_with_3(hookbench, model_options, function_directory, write_policy):
    policy = write_policy({"id": "no", "at": ["input"], "action": "deny"})
    assert (
        hookbench(
            "prompt", "test", function_directory, *model_options, "--policy", policy
        ).returncode
        == 3
    )


def test_invalid_file_fails_run_and_other_suites_still_run(hookbench, function_directory):
    write_function_with_tests(function_directory.with_name("BadTests"), "- nmae: x")
    write_function_with_tests(function_directory.with_name("BadPrompt"), CASES, "{{$a b}}")
    process = hookbench("prompt", "test", function_directory.parent, "--no-model", "--json")
    assert (process.returncode, process.json["summary"]["passed"]) == (1, 1)
    assert [diagnostic["line"] for diagnostic in process.json["problems"]] == [1, 2]


def test_missing_tests_fail_run(hookbench, function_directory):
    assert hookbench("prompt", "test", function_directory, "--case", "nothing").returncode == 2
    (function_directory / "tests.yaml").unlink()
    process = hookbench("prompt", "test", function_directory)
    assert process.returncode == 1
    assert "has no tests" in process.err


def test_interrupted_run_writes_reports(
    start_command, model_options, server, function_directory, tmp_path
):
    server.queue_responses(make_text_response(HANG))
    process = start_command(
        "prompt", "test", function_directory, *model_options, "--json", "--junit", "report.xml"
    )
    process.read_until(process.stderr.fileno(), "renders")
    process.send_signal(signal.SIGINT)
    assert process.wait_for_exit().returncode == 1
    assert [status for *_, status in get_statuses(process)] == ["passed", "cancelled"]
    assert parse(tmp_path / "report.xml").find(".//skipped") is not None


def test_single_file_function_uses_tests_directory(hookbench, tmp_path):
    (tests := tmp_path / "P" / "__tests__").mkdir(parents=True)
    (tmp_path / "P" / "Say.yaml").write_text("name: Say\ntemplate: Say {{$word}}\n")
    (tests / "Say.yaml").write_text(f"cases:{CASES}")
    process = hookbench("prompt", "test", tmp_path / "P", "--no-model", "--json")
    assert (process.returncode, get_statuses(process)[0]) == (0, ("renders", None, "passed"))
