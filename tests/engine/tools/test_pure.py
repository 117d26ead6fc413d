from datetime import datetime

import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.tools import pure
from hookbench.engine.tools.pure import PURE_TOOLS


@pytest.mark.parametrize(
    ("name", "args", "result"),
    [
        ("math.add", {"a": 0.1, "b": 0.2}, 0.3),
        ("math.add", {"a": 2.0, "b": 3}, 5),
        ("math.subtract", {"a": 1, "b": 1.1}, -0.1),
        ("math.multiply", {"a": 0, "b": 1e300}, 0),
        ("math.multiply", {"a": 1e-10, "b": 1e-10}, 1e-20),
        ("math.divide", {"a": 1, "b": 3}, 1 / 3),
        ("math.power", {"base": 2, "exponent": 100}, str(2**100)),
        ("math.power", {"base": 10, "exponent": 1000}, "1.000000000000000e+1000"),
        ("math.sqrt", {"number": 2}, 2**0.5),
        ("text.uppercase", {"input": "straße"}, "STRASSE"),
        ("text.lowercase", {"input": "ÉA"}, "éa"),
        ("text.trim", {"input": " 007\n"}, "007"),
        ("text.reverse", {"input": "abc"}, "cba"),
        ("text.length", {"input": "né"}, 2),
        ("text.word_count", {"input": " a  b\nc "}, 3),
    ],
)
async def test_pure_tool_returns_expected_value(run_tool, name, args, result):
    assert repr(await run_tool(PURE_TOOLS, name, **args)) == repr(result)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("math.divide", {"a": 1, "b": 0}),
        ("math.sqrt", {"number": -1}),
        ("math.power", {"base": 0, "exponent": -1}),
        ("math.power", {"base": 9, "exponent": 9**9}),
    ],
)
async def test_undefined_math_result_raises_tool_error(run_tool, name, args):
    with pytest.raises(ToolError, match="no result"):
        await run_tool(PURE_TOOLS, name, **args)


async def test_time_tools_return_local_time_fields(run_tool, monkeypatch):
    moment = datetime(2024, 2, 29, 13, 5, 9).astimezone()
    monkeypatch.setattr(pure, "datetime", type("Clock", (), {"now": lambda: moment}))
    parts = ("now", "today", "year", "month", "day", "hour", "minute")
    results = [await run_tool(PURE_TOOLS, f"time.{part}") for part in parts]
    assert results == [moment.isoformat(), "2024-02-29", 2024, 2, 29, 13, 5]
