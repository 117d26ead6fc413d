"""The built-in tools without side effects: arithmetic, the clock and text transformations."""

import operator
from collections.abc import Callable
from datetime import datetime
from decimal import Context, Decimal, DecimalException

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.base import Tool, ToolContext
from hookbench.engine.utils.json_values import Json, JsonObject, to_json_safe

_DECIMAL_CONTEXT = Context(prec=200)


def create_pure_tool(
    name: str, description: str, function: Callable[..., object], **parameter_types: str
) -> Tool:
    """Create a tool that passes its arguments to `function` in the order of `parameter_types`."""

    async def run_tool(args: JsonObject, _: ToolContext) -> Json:
        return to_json_safe(function(*(args[parameter] for parameter in parameter_types)))

    schema = {
        "type": "object",
        "properties": {
            parameter: {"type": json_type} for parameter, json_type in parameter_types.items()
        },
        "required": list(parameter_types),
        "additionalProperties": False,
    }
    return Tool(name, description, schema, "pure", run_tool)


def _create_math_tool(
    name: str, description: str, operation: Callable[..., Decimal], *parameter_names: str
) -> Tool:
    def compute_result(*numbers: float) -> int | float | str:
        # Decimal arithmetic, so that 0.1 + 0.2 is 0.3.
        undefined_error = ToolError(f"{name} has no result for {', '.join(map(str, numbers))}.")
        try:
            result = operation(*(Decimal(str(number)) for number in numbers))
        except DecimalException as error:
            raise undefined_error from error
        if not result.is_finite():
            raise undefined_error
        if not result or (
            result == result.to_integral_value() and result.adjusted() < _DECIMAL_CONTEXT.prec
        ):
            return int(result)
        return float(result) if -300 < result.adjusted() < 15 else f"{result:.15e}"

    return create_pure_tool(
        name, description, compute_result, **dict.fromkeys(parameter_names or "ab", "number")
    )


def create_clock_tool(name: str, description: str, get_value: Callable[[datetime], object]) -> Tool:
    return create_pure_tool(name, description, lambda: get_value(datetime.now().astimezone()))


def create_text_tool(name: str, description: str, transform: Callable[[str], object]) -> Tool:
    return create_pure_tool(name, description, transform, input="string")


# The descriptions are part of the tools' fingerprints: a change expires their grants.
PURE_TOOLS = (
    create_clock_tool(
        "time.now", "The current date and time.", lambda now: now.isoformat(timespec="seconds")
    ),
    create_clock_tool("time.today", "Today's date.", lambda now: now.date().isoformat()),
    create_clock_tool("time.year", "The current year.", operator.attrgetter("year")),
    create_clock_tool(
        "time.month", "The current month, from 1 to 12.", operator.attrgetter("month")
    ),
    create_clock_tool("time.day", "The current day of the month.", operator.attrgetter("day")),
    create_clock_tool("time.weekday", "The current day of the week.", lambda now: f"{now:%A}"),
    create_clock_tool("time.hour", "The current hour, from 0 to 23.", operator.attrgetter("hour")),
    create_clock_tool("time.minute", "The current minute.", operator.attrgetter("minute")),
    _create_math_tool("math.add", "Add two numbers: a plus b, their sum.", _DECIMAL_CONTEXT.add),
    _create_math_tool(
        "math.subtract", "Subtract: a minus b, their difference.", _DECIMAL_CONTEXT.subtract
    ),
    _create_math_tool(
        "math.multiply", "Multiply: a times b, their product.", _DECIMAL_CONTEXT.multiply
    ),
    _create_math_tool("math.divide", "Divide: a divided by b.", _DECIMAL_CONTEXT.divide),
    _create_math_tool(
        "math.power", "Raise a base to a power.", _DECIMAL_CONTEXT.power, "base", "exponent"
    ),
    _create_math_tool("math.sqrt", "The square root of a number.", _DECIMAL_CONTEXT.sqrt, "number"),
    create_text_tool(
        "text.uppercase", "Change text to upper case, all capital letters.", str.upper
    ),
    create_text_tool("text.lowercase", "Change text to lower case.", str.lower),
    create_text_tool("text.trim", "Remove the white space around text.", str.strip),
    create_text_tool("text.reverse", "Reverse text, to read backwards.", lambda text: text[::-1]),
    create_text_tool("text.length", "Count the characters in text.", len),
    create_text_tool("text.word_count", "Count the words in text.", lambda text: len(text.split())),
)
