import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.tools.base import to_tool_result


@pytest.fixture
def run_tool():
    """Run the tool `name` from `tools`, and return its value. An error raises `ToolError`."""

    async def run_by_name(tools, name, /, **args):
        [tool] = [tool for tool in tools if tool.name == name]
        tool.validate_arguments(args)
        result = to_tool_result(await tool.run(args, PreviewContext(tools)))
        if result.is_error:
            raise ToolError(result.value)
        return result.value

    return run_by_name
