"""Semantic Kernel with one tool. It has no support for the hooks SDK."""

from contextlib import asynccontextmanager

from openai import AsyncOpenAI
from semantic_kernel import Kernel
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, open_ai
from semantic_kernel.contents import ChatHistory, ChatMessageContent
from semantic_kernel.functions import kernel_function

from benchmarks.workloads import USER_MESSAGE, add, run_client

MAX_TOOL_ROUNDS = 100  # The default of 5 would end the turn early.


@asynccontextmanager
async def open_client(base_url, workload):
    history = workload.build_history()
    kernel = Kernel()
    kernel.add_function("math", kernel_function(add))

    async def run_turn():
        messages = ChatHistory(
            messages=[ChatMessageContent(role=role, content=text) for role, text in history]
        )
        messages.add_user_message(USER_MESSAGE)
        behavior = FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=MAX_TOOL_ROUNDS)
        settings = open_ai.OpenAIChatPromptExecutionSettings(function_choice_behavior=behavior)
        updates = service.get_streaming_chat_message_content(messages, settings, kernel=kernel)
        return "".join([update.content async for update in updates if update])

    async with AsyncOpenAI(base_url=base_url, api_key="unused") as client:
        service = open_ai.OpenAIChatCompletion(ai_model_id=workload.model, async_client=client)
        yield run_turn


if __name__ == "__main__":
    run_client(open_client)
