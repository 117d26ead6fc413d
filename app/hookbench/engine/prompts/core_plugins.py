"""The functions of Semantic Kernel's time, text and math plugins that differ from the built-ins.

They are resolved only by name, so they never appear in the default list of a model's tools.
"""

import operator
from datetime import UTC, datetime, timedelta

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.pure import create_clock_tool, create_pure_tool, create_text_tool


def _get_date_days_ago(days: int) -> str:
    try:
        return (datetime.now().astimezone().date() - timedelta(days=days)).isoformat()
    except OverflowError as error:
        raise ToolError(f"The date {days} days ago is out of range.") from error


# The descriptions are part of each tool's fingerprint, so rewording one invalidates its grants.
_TOOLS = (
    create_clock_tool("time.time", "The time of day.", lambda t: f"{t:%H:%M:%S}"),
    create_clock_tool("time.second", "The current second.", operator.attrgetter("second")),
    create_clock_tool(
        "time.utc_now", "Now, in UTC.", lambda t: t.astimezone(UTC).isoformat("T", "seconds")
    ),
    create_clock_tool("time.time_zone_name", "The time zone's name.", lambda t: t.tzname()),
    create_clock_tool(
        "time.time_zone_offset", "The offset from UTC.", lambda t: t.isoformat()[-6:]
    ),
    create_pure_tool(
        "time.days_ago", "The date so many days ago.", _get_date_days_ago, input="integer"
    ),
    create_text_tool("text.trim_start", "Remove the white space before text.", str.lstrip),
    create_text_tool("text.trim_end", "Remove the white space after text.", str.rstrip),
    create_pure_tool(
        "text.concat", "Join two texts.", operator.add, input="string", input2="string"
    ),
)
EXTRA_TOOLS = {tool.name.replace("_", ""): tool for tool in _TOOLS}
BUILT_IN_ALIASES = {
    "time.date": "time.today",
    "time.isodate": "time.today",
    "time.dayofweek": "time.weekday",
    "time.monthnumber": "time.month",
    "time.hournumber": "time.hour",
}
"""As in `EXTRA_TOOLS`, each key is a lowercase name without underscores."""

_OPERANDS = {"value": "a", "input": "a", "amount": "b"}
PARAMETER_ALIASES = {
    "math.add": _OPERANDS,
    "math.subtract": _OPERANDS,
    "time.days_ago": {"days": "input"},
}
