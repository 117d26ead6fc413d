"""Calls of the file tools that share one `WorkspaceState`, as those of a conversation do."""

from dataclasses import replace

from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.tools.base import find_tool, to_tool_result
from hookbench.engine.tools.environment import Authorization, CallEnvironment
from hookbench.engine.tools.workspace import Workspace


class FileTools:
    def __init__(self, root, **environment_fields):
        self.tools = Workspace(root).get_tools()
        self.environment = CallEnvironment(**environment_fields)

    async def run(self, name, /, approved_preview=None, **args):
        authorization = Authorization(approved_preview and approved_preview.precondition)
        environment = replace(self.environment, authorization=authorization)
        context = PreviewContext(self.tools, environment=environment)
        return to_tool_result(await find_tool(self.tools, name).run(args, context)).value

    async def preview(self, name, /, **args):
        return await find_tool(self.tools, name).preview(args, self.environment)
