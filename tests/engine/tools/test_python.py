import asyncio
import subprocess
import sys

import pytest

from hookbench.engine.errors import FileError, ToolError
from hookbench.engine.tools.python import compute_file_digest, load_tools

IMPORT = "from hookbench.engine.tools.python import tool\n"
SOURCE = '''from __future__ import annotations
from dataclasses import dataclass
from datetime import date, timedelta
from hookbench.engine.tools.python import tool

@dataclass
class Point:
    x: int

@tool
def later(day: date, days: int = 1) -> date:
    """A later day."""
    return day + timedelta(days)

@tool
async def mirror(point: Point) -> Point:
    return Point(-point.x)

def helper(): ...
'''


@pytest.fixture
def load_source(tmp_path):
    def write_and_load(source, encoding="utf-8"):
        (path := tmp_path / "my-tools.py").write_bytes(source.encode(encoding))
        return load_tools(path, compute_file_digest(path))

    return write_and_load


@pytest.mark.parametrize(("line_ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
async def test_decorated_functions_load_as_tools(
    load_source, run_tool, tmp_path, line_ending, encoding
):
    later, _ = tools = load_source(SOURCE.replace("\n", line_ending), encoding)
    assert (later.description, later.effect, later.source) == ("A later day.", "external", "python")
    assert later.parameters == {
        "day": {"type": "string", "format": "date"},
        "days": {"type": "integer", "default": 1},
    }
    assert await run_tool(tools, "my_tools.later", day="2024-02-28") == "2024-02-29"
    assert await run_tool(tools, "my_tools.mirror", point={"x": 2}) == {"x": -2}
    assert [path.name for path in tmp_path.iterdir()] == ["my-tools.py"]


def test_modified_file_is_not_executed(tmp_path):
    (path := tmp_path / "t.py").write_text(SOURCE)
    digest = compute_file_digest(path)
    path.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(FileError, match="has changed since you trusted it"):
        load_tools(path, digest)
    assert not (tmp_path / "ran").exists()


def test_fingerprint_changes_with_function_body(load_source):
    assert (
        load_source(SOURCE)[0].fingerprint
        != load_source(SOURCE.replace("day +", "day -"))[0].fingerprint
    )


@pytest.mark.parametrize(
    ("source", "line", "expected_error"),
    [
        ("\ndef broken(:", 3, "SyntaxError"),
        ("import no_such_module", 2, "ModuleNotFoundError"),
        ("import json\njson.loads('\\n' * 9)", 3, "JSONDecodeError"),
        ("raise SystemExit(1)", 2, "SystemExit"),
        ("class A: ...\n@tool\ndef f(a: A): ...", 3, "f cannot be a tool"),
        ("@tool\ndef f(*numbers: int): ...", 2, "'numbers' must accept a keyword argument"),
        ("def f(): ...", None, "no function marked with @tool"),
    ],
)
def test_load_error_includes_line_number(load_source, source, line, expected_error):
    with pytest.raises(FileError, match=expected_error) as caught:
        load_source(IMPORT + source)
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        ("1 / 0", r"^my-tools\.py:4: ZeroDivisionError"),
        ("raise SystemExit(2)", r"^my-tools\.py:4: SystemExit"),
        ("next(iter([]))", "StopIteration"),
    ],
)
async def test_call_error_includes_exception_and_line(load_source, run_tool, body, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        await asyncio.wait_for(
            run_tool(load_source(f"{IMPORT}@tool\ndef f():\n {body}"), "my_tools.f"), 20
        )


def test_blocked_function_delays_neither_cancellation_nor_exit():
    script = """
import asyncio, threading
from hookbench.engine.tools.functions import function_tool
def stuck(): threading.Event().wait()
async def main():
    try: await asyncio.wait_for(function_tool(stuck).run({}, None), 0.01)
    except TimeoutError: print("stopped")
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=30) == b"stopped\n"


def test_decorator_options_set_name_and_effect(load_source):
    source = "@tool(name='get', effect='read')\ndef f(): ...\n@tool(name='shop.put')\ndef g(): ..."
    assert [(tool.name, tool.effect, tool.source) for tool in load_source(IMPORT + source)] == [
        ("my_tools.get", "read", "python"),
        ("shop.put", "external", "python"),
    ]
