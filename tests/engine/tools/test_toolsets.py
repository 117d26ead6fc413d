import pytest

from hookbench.engine.errors import UsageError
from hookbench.engine.tools.pure import PURE_TOOLS
from hookbench.engine.tools.python import tool
from hookbench.engine.tools.toolsets import collect_tools
from hookbench.engine.tools.workspace import FILE_TOOL_NAMES, Workspace


def issue_refund(order: str): ...


@tool(name="shop.stock", effect="read")
def get_stock(part: str) -> int:
    return 3


class Shop:
    @tool(effect="write")
    def cancel_order(self, order: str): ...

    def get_tools(self):
        return [self.cancel_order]


def test_collect_tools_flattens_functions_tools_and_toolsets(workspace):
    tools = collect_tools([issue_refund, [get_stock, PURE_TOOLS[0]], Shop(), Workspace(workspace)])
    assert [(item.name, item.effect) for item in tools[:4]] == [
        ("issue_refund", "external"),
        ("shop.stock", "read"),
        ("time.now", "pure"),
        ("cancel_order", "write"),
    ]
    assert tuple(item.name for item in tools[4:]) == FILE_TOOL_NAMES


def test_collect_tools_accepts_single_function():
    assert [item.name for item in collect_tools(issue_refund)] == ["issue_refund"]


@pytest.mark.parametrize(
    ("tools", "expected_error"),
    [
        ("issue_refund", r"^tools must be a function, .* got 'issue_refund'"),
        ([issue_refund, [None]], r"^tools\[1\]\[0\] must be .* got None"),
        ([{"name": "issue_refund"}], r"^tools\[0\] must be .* got \{'name'"),
        ([Workspace], r"^tools\[0\] must be .* got the class .*Workspace"),
        ([lambda: 1], r"^tools\[0\]: name is required"),
        ([issue_refund, issue_refund], "^tools has 2 tools named 'issue_refund'"),
    ],
)
def test_collect_tools_error_names_item_and_value(tools, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        collect_tools(tools)


def test_decorated_function_stays_callable():
    assert get_stock("bolt") == 3


def test_decorator_rejects_invalid_arguments():
    with pytest.raises(UsageError, match=r"got 'shop\.stock'\. To set a name"):
        tool("shop.stock")
    with pytest.raises(UsageError, match=r"effect must be .* got 'reed'"):
        tool(effect="reed")
    with pytest.raises(UsageError, match="For a bound method, use function_tool"):
        tool(Shop().get_tools)
