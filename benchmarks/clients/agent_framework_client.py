"""Microsoft Agent Framework, with its hooks middleware and one tool."""

from contextlib import asynccontextmanager

from agent_framework import Agent, Message, create_agent_hooks_middleware
from agent_framework.openai import OpenAIChatCompletionClient

from benchmarks.clients.interceptor import AllowInterceptor
from benchmarks.workloads import USER_MESSAGE, add, run_client


@asynccontextmanager
async def open_client(base_url, workload):
    history = workload.build_history()
    chat_client = OpenAIChatCompletionClient(workload.model, base_url=base_url, api_key="unused")
    middleware = create_agent_hooks_middleware([AllowInterceptor()])
    agent = Agent(chat_client, tools=[add], middleware=[middleware])

    async def run_turn():
        messages = [Message(role, [text]) for role, text in [*history, ("user", USER_MESSAGE)]]
        return "".join([update.text async for update in agent.run(messages, stream=True)])

    async with chat_client.client:
        yield run_turn


if __name__ == "__main__":
    run_client(open_client)
