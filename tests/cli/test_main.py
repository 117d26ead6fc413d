import json
import os
import subprocess
import sys

import pytest

from hookbench import __version__
from hookbench.cli.arguments import build_parser
from hookbench.engine.models.base import CALLING_SETTINGS
from tests.support.server import make_text_response


def test_version_option_prints_version(hookbench):
    assert hookbench("--version").out == f"Hookbench {__version__}\n"


def test_usage_error_exits_2_with_empty_stdout(hookbench):
    process = hookbench("trace", "export")
    assert (process.returncode, process.out) == (2, "")
    assert "See: hookbench trace export --help" in process.err


@pytest.mark.parametrize("command", [["ask", "Hi"], ["fitness"]])
@pytest.mark.parametrize("mode", CALLING_SETTINGS)
def test_calling_option_accepts_every_mode(command, mode):
    assert build_parser().parse_args([*command, "--calling", mode]).calling == mode


def list_loaded_modules(statement):
    script = f"import sys, hookbench.cli.main as cli; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_parser_imports_no_command_module():
    loaded_modules = list_loaded_modules("cli.build_parser()")
    assert not {"asyncio", "pydantic", "PySide6", "hookbench.cli.turns"} & loaded_modules


def test_httpx_command_line_is_not_imported():
    """The module that `_optimize_startup` blocks is private, so httpx may rename it."""
    loaded_modules = list_loaded_modules("cli._optimize_startup(); import httpx; httpx.Client")
    assert not {"click", "rich"} & loaded_modules


def test_qt_import_error_is_reported(start_command, tmp_path):
    (tmp_path / "PySide6.py").write_text("raise ImportError('libEGL.so.1: not found')")
    process = start_command(env=os.environ | {"PYTHONPATH": str(tmp_path)}).wait_for_exit()
    assert process.returncode == 1
    assert process.err.startswith("hookbench: Qt cannot be loaded (libEGL.so.1: not found)")


def test_trace_commands_list_and_export_to_file_or_stdout(
    hookbench, model_options, server, tmp_path
):
    server.queue_responses(make_text_response("Hello"))
    turn = hookbench("ask", "Hi", "--json", *model_options).json
    conversation, file = turn["conversation"], tmp_path / "out.jsonl"
    listed = hookbench("trace", "list", "--json").json
    assert listed == [{"id": conversation, "title": "Hi", "prompt": None}]
    process = hookbench("trace", "export", conversation, "--format", "jsonl", "-o", file, "--json")
    assert process.json == {"conversation": conversation, "format": "jsonl", "file": str(file)}
    assert hookbench("trace", "export", conversation).out == file.read_text()
    entries = [json.loads(line).get("entry", {}) for line in file.read_text().splitlines()]
    assert [entry["record"] for entry in entries if "record" in entry] == turn["records"]


def test_export_of_unknown_conversation_writes_no_file(hookbench, tmp_path):
    assert hookbench("trace", "export", "nope", "-o", "out.jsonl").returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_policy_check_accepts_valid_and_rejects_invalid_policy(hookbench, write_policy):
    assert hookbench("policy", "check", write_policy(), "--json").json["mode"] == "enforce"
    process = hookbench("policy", "check", write_policy({"id": "x", "action": "maybe"}))
    assert process.returncode == 1
    assert "action" in process.err


def test_tools_commands_trust_enable_and_distrust(hookbench, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from hookbench.engine.tools.python import tool\n"
        "print('Loading')\n"
        "@tool\ndef twice(n: int) -> int:\n    'Double it.'\n    return 2 * n\n"
    )
    assert hookbench("tools", "trust", "mine.py", "--json").json == {"tools": ["mine.twice"]}
    listed = hookbench("tools", "list", "--disable", "*", "--enable", "m*.twice", "--json").json
    assert [tool["name"] for tool in listed["tools"] if tool["on"]] == ["mine.twice"]
    assert hookbench("tools", "distrust", "mine.py").returncode == 0
    assert "mine.twice" not in hookbench("tools", "list").out
