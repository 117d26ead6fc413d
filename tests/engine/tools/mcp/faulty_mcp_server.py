"""An MCP server that fails on request. It implements the 2025 handshake without the SDK."""

import json
import os
import sys
import time

TOOL_NAMES = ["pid", "env", "crash", "hang", "wait", "slow", "grow", "fail", "refuse", "image"]


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def make_text_result(value, **extra_fields):
    return {"result": {"content": [{"type": "text", "text": str(value)}], **extra_fields}}


def handle_tool_call(name, params):
    match name:
        case "env":
            return make_text_result(json.dumps(dict(os.environ)))
        case "crash":
            sys.exit("out of memory")
        case "hang":
            time.sleep(60)
        case "wait":
            with open(params["arguments"]["pipe"], "w"):  # noqa: PTH123
                return None
        case "slow":
            for step in range(15):
                time.sleep(0.1)
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": step}
                send_message(method="notifications/progress", params=progress)
        case "grow":
            TOOL_NAMES.append("grown")
        case "fail":
            return make_text_result("no such city", isError=True)
        case "refuse":
            return {"error": {"code": -32602, "message": "not today"}}
        case "image":
            return {"result": {"content": [{"type": "image", "data": "", "mimeType": "image/png"}]}}
    return make_text_result(os.getpid())


def handle_request(method, params):
    if method == "initialize":
        server_info = {
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "faulty", "version": "1"},
        }
        return {"result": {"protocolVersion": "2025-06-18", **server_info}}
    if method == "tools/list":
        is_first_page = "cursor" not in params
        description = str(os.getpid()) if "unstable-definitions" in sys.argv else ""
        tools = [
            {"name": name, "description": description, "inputSchema": {"type": "object"}}
            for name in (TOOL_NAMES[:2] if is_first_page else TOOL_NAMES[2:])
        ]
        return {"result": {"tools": tools} | ({"nextCursor": ""} if is_first_page else {})}
    if method == "tools/call":
        return handle_tool_call(params["name"], params)
    return {"error": {"code": -32601, "message": "unknown method"}}


print("Starting with", os.environ.get("SERVICE_KEY"), file=sys.stderr, flush=True)
print("A banner that is not JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request and (
        reply := handle_request(request["method"], request.get("params") or {})
    ):
        send_message(id=request["id"], **reply)
