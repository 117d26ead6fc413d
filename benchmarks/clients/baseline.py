"""The lower bound: an httpx loop that emits each model call and tool call through the hooks SDK."""

import json
from contextlib import asynccontextmanager

import httpx
from agent_hooks import AgentContextBuilder, InterceptionEmitter

from benchmarks.clients.interceptor import AllowInterceptor
from benchmarks.workloads import USER_MESSAGE, add, run_client

INTEGER = {"type": "integer"}
PARAMETERS = {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": PARAMETERS}}]


async def request_reply(client, model, messages):
    """Return the next assistant message. The scripted server never splits a tool call."""
    body = {"model": model, "messages": messages, "tools": TOOLS, "stream": True}
    response = await client.post("/chat/completions", json=body)
    deltas = [
        json.loads(line.removeprefix("data: "))["choices"][0]["delta"]
        for line in response.raise_for_status().text.split("\n")
        if line.startswith("data: {")
    ]
    return {
        "role": "assistant",
        "content": "".join(delta.get("content", "") for delta in deltas),
        "tool_calls": [*delta.get("tool_calls", ()) for delta in deltas],
    }


async def run_tool_call(emitter, contexts, call):
    arguments = json.loads(call["function"]["arguments"])
    step = {"call_id": call["id"], "name": "add", "args": arguments}
    await emitter.emit(contexts.pre_tool_call(**step))
    value = add(**arguments)
    await emitter.emit(contexts.post_tool_call(**step, value=value))
    return {"role": "tool", "tool_call_id": call["id"], "content": str(value)}


@asynccontextmanager
async def open_client(base_url, workload):
    model = workload.model
    history = [{"role": role, "content": text} for role, text in workload.build_history()]

    async def run_turn():
        emitter = InterceptionEmitter().register(AllowInterceptor())
        contexts = AgentContextBuilder(agent_id="baseline", framework="httpx", session_id="session")
        messages = [*history, {"role": "user", "content": USER_MESSAGE}]
        while True:
            await emitter.emit(contexts.pre_model_call(model_id=model, messages=messages))
            reply = await request_reply(client, model, messages)
            await emitter.emit(
                contexts.post_model_call(
                    model_id=model, content=reply["content"], tool_calls=[], finish_reason="stop"
                )
            )
            if not reply["tool_calls"]:
                return reply["content"]
            messages.append(reply)
            messages += [await run_tool_call(emitter, contexts, c) for c in reply["tool_calls"]]

    async with httpx.AsyncClient(base_url=base_url, trust_env=False) as client:
        yield run_turn


if __name__ == "__main__":
    run_client(open_client)
