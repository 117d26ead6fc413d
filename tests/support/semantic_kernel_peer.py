"""Runs prompt functions in the real Semantic Kernel, and prints the requests that it builds.

It runs in that package's own environment. Standard input is a JSON list of jobs, each with a
`plugin` in the directory `parent`, a `function`, its `arguments`, and the `calls` that it makes.
"""

import asyncio
import json
import sys

from semantic_kernel import Kernel
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.connectors.ai.open_ai import OpenAIChatPromptExecutionSettings
from semantic_kernel.contents import ChatMessageContent, ImageContent
from semantic_kernel.functions import KernelArguments, KernelPlugin, kernel_function


class EchoService(ChatCompletionClientBase):
    def get_prompt_execution_settings_class(self):
        return OpenAIChatPromptExecutionSettings

    async def _inner_get_chat_message_contents(self, chat_history, settings):
        messages = [
            [m.role.value, m.content, [str(i) for i in m.items if isinstance(i, ImageContent)]]
            for m in chat_history.messages
        ]
        sent = {"messages": messages, "settings": settings.prepare_settings_dict()}
        return [ChatMessageContent(role="assistant", content=json.dumps(sent))]


def make_stub_function(name):
    @kernel_function(name=name.partition(".")[2])
    def get_result(input: str = "") -> str:  # noqa: A002
        return f"[result of {name}]"

    return get_result


async def run_job(job):
    kernel = Kernel(services=EchoService(ai_model_id="echo"))
    for name in job["calls"]:
        kernel.add_function(name.partition(".")[0], make_stub_function(name))
    try:
        plugin = KernelPlugin.from_directory(job["plugin"], job["parent"])
        function = plugin[job["function"]]
        sent = json.loads(str(await kernel.invoke(function, KernelArguments(**job["arguments"]))))
    except Exception as error:
        return {"error": f"{error!r} from {error.__cause__!r}"}
    required = [p.name for p in function.parameters if p.is_required]
    return sent | {"description": function.description or "", "required": required}


if __name__ == "__main__":
    json.dump([asyncio.run(run_job(job)) for job in json.load(sys.stdin)], sys.stdout)
