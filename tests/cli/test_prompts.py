import json

import pytest

from tests.support.server import make_text_response, make_tool_call_response

CONFIG = {
    "description": "Greets.",
    "input_variables": [{"name": "tone", "default": "warm", "is_required": False}],
    "execution_settings": {"default": {"max_tokens": 9}, "m": {"max_tokens": 7}},
}


@pytest.fixture(autouse=True)
def plugin(tmp_path):
    templates = {
        "Greet": '<message role="system">Be {{$tone}}.</message>'
        '<message role="user">{{text.uppercase $who}}</message>',
        "Read": "{{files.read 'notes'}}",
        "Broken": "\n{{$a b}}",
    }
    for name, template in templates.items():
        (directory := tmp_path / "Mine" / name).mkdir(parents=True)
        (directory / "skprompt.txt").write_text(template)
    (tmp_path / "Mine" / "Greet" / "config.json").write_text(json.dumps(CONFIG))


def test_list_outputs_functions_and_diagnostics(hookbench, tmp_path):
    process = hookbench("prompt", "list", "Mine", "--name", "Other", "--json")
    inputs = [
        {"name": "tone", "default": "warm", "required": False},
        {"name": "who", "default": None, "required": True},
    ]
    assert process.returncode == 0
    assert process.json["functions"] == [
        {"plugin": "Other", "name": "Greet", "description": "Greets.", "inputs": inputs},
        {"plugin": "Other", "name": "Read", "description": "", "inputs": []},
    ]
    (diagnostic,) = process.json["problems"]
    assert "expected a single variable name" in diagnostic.pop("message")
    path = str(tmp_path / "Mine" / "Broken" / "skprompt.txt")
    assert diagnostic == {
        "path": path,
        "line": 2,
        "severity": "error",
        "column": None,
        "length": None,
        "rule": "invalid-block",
    }


def test_list_prints_diagnostics_to_stderr(hookbench):
    process = hookbench("prompt", "list", "Mine")
    assert process.out == "Mine.Greet(tone, who) Greets.\nMine.Read()\n"
    assert "skprompt.txt:2: error" in process.err


def test_list_fails_when_nothing_loads(hookbench):
    process = hookbench("prompt", "list", "nowhere", "--json")
    assert (process.returncode, process.json["functions"], len(process.json["problems"])) == (
        1,
        [],
        1,
    )


def test_check_fails_on_errors_and_on_warnings_only_when_strict(hookbench, tmp_path):
    process = hookbench("prompt", "check", "Mine", "--json")
    (error,) = [p for p in process.json["problems"] if p["severity"] == "error"]
    assert (process.returncode, error["line"], error["column"], error["length"]) == (1, 2, 1, 8)
    assert "3 functions, 1 error, 2 warnings" in process.err
    process = hookbench("prompt", "check", "Mine/Greet")
    assert process.returncode == 0
    assert 'skprompt.txt:1:85: warning: The variable "who" is not declared.' in process.out
    assert hookbench("prompt", "check", "Mine/Greet", "--strict").returncode == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ask.yaml", "name: Ask\ntemplate: Hi {{$who}}\n"),
        ("ask.prompty", "---\nname: Ask\n---\nuser:\nHi {{who}}\n"),
    ],
)
def test_single_file_function_is_listed_rendered_and_run(
    hookbench, model_options, server, tmp_path, name, text
):
    (tmp_path / "Mine" / name).write_text(text)
    server.queue_responses(make_text_response("Hello"))
    assert hookbench("prompt", "list", f"Mine/{name}").out == "Mine.Ask(who)\n"
    args = f"Mine/{name}", "--var", "who=Ada", *model_options
    assert hookbench("prompt", "render", *args).out == "[user]\nHi Ada\n"
    assert hookbench("prompt", "run", *args, "--json").json["text"] == "Hello"
    assert server.requests[0]["messages"] == [{"role": "user", "content": "Hi Ada"}]


def test_render_output_matches_run_request(hookbench, model_options, server):
    server.queue_responses(make_text_response("Hello"))
    args = "Mine/Greet", "--var", "who=a=<b>", "--json", *model_options
    rendered, run = hookbench("prompt", "render", *args), hookbench("prompt", "run", *args)
    messages = [{"role": "system", "content": "Be warm."}, {"role": "user", "content": "A=<B>"}]
    assert rendered.json == {"messages": messages, "settings": {"max_tokens": 7}}
    assert (run.returncode, run.json["text"]) == (0, "Hello")
    assert [call["name"] for call in run.json["tool_calls"]] == ["text.uppercase"]
    (request,) = server.requests
    assert (request["messages"], request["max_tokens"]) == (messages, 7)


def test_render_skips_impure_calls_and_warns_of_unknown_variable(hookbench, workspace):
    process = hookbench("prompt", "render", "Mine/Read", "--workspace", workspace, "--var", "x=1")
    assert process.out == "[user]\n[result of files.read]\n"
    assert process.err == "Mine.Read has no input named x.\nNot run: files.read\n"


@pytest.mark.parametrize(
    ("directory", "expected_error"),
    [
        ("Mine/Broken", "Broken/skprompt.txt:2: error: {{$a b}}"),
        ("Mine/Read", "Read/skprompt.txt:1: There is no function named files.read"),
        ("Mine", "Its functions are: Broken, Greet, Read."),
    ],
)
def test_render_error_includes_location_and_reason(hookbench, directory, expected_error):
    process = hookbench("prompt", "render", directory, "--json")
    assert (process.returncode, process.json["outcome"]) == (1, "error")
    assert expected_error in process.err


def test_named_plugins_are_offered_to_the_model(hookbench, model_options, server):
    server.queue_responses(
        make_tool_call_response("Mine.Greet", who="x"),
        make_text_response("inner"),
        make_text_response("outer"),
    )
    process = hookbench("ask", "Go", "--plugins", "Mine", "--json", *model_options)
    assert (process.json["text"], process.json["tool_calls"][0]["result"]) == ("outer", "inner")
    assert "Broken/skprompt.txt:2" in process.err
