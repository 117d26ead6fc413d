import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from hookbench.engine.errors import UsageError
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.tools.base import ToolResult
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.tools.functions import function_tool, wrap_function


@dataclass
class Node:
    children: list[Node]


class Connection:
    pass


def issue_refund(order: str, amount: int = 1) -> str:
    """Refund an order.

    Args:
        order (str): The order's ID, such as
            A1.

        amount: In cents.

    Returns:
        A receipt.
    """
    return f"{order}: {amount}"


def test_args_section_moves_to_schema():
    tool = function_tool(issue_refund)
    assert tool.description == "Refund an order.\n\nReturns:\n    A receipt."
    assert tool.parameters == {
        "order": {"type": "string", "description": "The order's ID, such as\nA1."},
        "amount": {"type": "integer", "default": 1, "description": "In cents."},
    }


def test_args_section_is_parsed_without_preceding_blank_line():
    def search_pages(query: str):
        """Search.
        Args:
            query: Keywords.
        """

    tool = function_tool(search_pages)
    assert (tool.description, tool.parameters["query"]["description"]) == ("Search.", "Keywords.")


@pytest.mark.parametrize("entry", ["limit: At most 5.", "typo: At most 5.", "At most 5."])
def test_args_section_stays_in_description_when_schema_cannot_take_all_of_it(entry):
    def search_pages(query: str, limit: Annotated[int, Field(description="From the hint.")]): ...

    search_pages.__doc__ = f"Search.\n\nArgs:\n    query: Keywords.\n    {entry}"
    tool = function_tool(search_pages)
    assert tool.description == search_pages.__doc__
    assert [spec["description"] for spec in tool.parameters.values()] == [
        "Keywords.",
        "From the hint.",
    ]


@pytest.mark.parametrize("effect", ["pure", "read", "write", "external"])
def test_source_is_python_for_any_effect(effect):
    assert function_tool(issue_refund, effect=effect).source == "python"


async def test_arguments_are_converted_to_recursive_types():
    def count_nodes(node: Node, **options: int) -> int:
        return options.get("start", 0) + 1 + sum(map(count_nodes, node.children))

    arguments = {"node": {"children": [{"children": []}]}, "start": 10}
    assert await function_tool(count_nodes).run(arguments, None) == 12


async def test_partial_is_called_with_bound_arguments():
    tool = function_tool(partial(issue_refund, "A1"), "issue_refund")
    assert tool.description.startswith("Refund an order.")
    assert await tool.run({"amount": 5}, None) == "A1: 5"


async def test_returned_tool_result_is_kept_and_made_serializable():
    def read_page():
        return ToolResult(Node([]), labels=("untrusted:web",), metadata={"ids": {1}})

    assert await function_tool(read_page).run({}, None) == ToolResult(
        {"children": []}, labels=("untrusted:web",), metadata={"ids": [1]}
    )


def run_query(sql: str, connection: Connection): ...
def add_one(first: int, /): ...
def load_item(item: Undefined): ...  # noqa: F821


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["issue_refund"], "function must be a Python function or method, got 'issue_refund'"),
        ([Node], "function must be .* got <class .*Node"),
        ([lambda: 1], "name is required for <function .*lambda"),
        ([issue_refund, ""], "name must be a non-empty string, got ''"),
        ([issue_refund, None, "reed"], "effect must be one of pure, read, .*; got 'reed'"),
        (
            [run_query],
            r"run_query cannot be a tool: .* parameter 'connection', \S*Connection, has no",
        ),
        ([add_one], "parameter 'first' must accept a keyword argument"),
        ([load_item], "load_item cannot be a tool: .*'Undefined'"),
    ],
)
def test_invalid_argument_error_names_parameter_and_value(arguments, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        function_tool(*arguments)


def test_process_exits_cleanly_when_interrupted_during_busy_function():
    script = """
import asyncio, signal, threading, time
from hookbench.engine.tools.functions import function_tool
class SlowToFinalize:
    def __del__(self, sleep=time.sleep): sleep(0.2)
def spin():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    while True: time.sleep(0.001)
try: asyncio.run(function_tool(spin).run({}, None))
except KeyboardInterrupt: print("interrupted")
signal.delay = SlowToFinalize()  # Lets the thread wake up during interpreter shutdown.
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"interrupted\n", b"")


async def test_validation_finishes_before_function_thread_starts():
    """No pydantic-core frame may be on the daemon thread's stack when the process exits."""
    threads = []

    def record_thread(value):
        threads.append(threading.current_thread())
        return value

    def record_call(value: Annotated[int, AfterValidator(record_thread)]):
        record_thread(value)

    await function_tool(record_call).run({"value": 1}, None)
    validation_thread, function_thread = threads
    assert validation_thread is threading.current_thread()
    assert function_thread.daemon


def test_griffe_is_imported_only_for_args_section():
    script = """
import sys
from hookbench.engine.tools.functions import function_tool
def add(a: int): "Add."
function_tool(add)
print("griffe" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


async def test_environment_parameter_is_not_in_schema():
    def get_call_id(environment: CallEnvironment, suffix: str) -> str:
        return environment.call_id + suffix

    tool = wrap_function(get_call_id, None, "read", pass_environment=True)
    context = PreviewContext([], environment=CallEnvironment("call"))
    assert list(tool.parameters) == ["suffix"]
    assert await tool.run({"suffix": "-1"}, context) == "call-1"
