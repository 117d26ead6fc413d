"""A mock model that requests numbered jobs, and a tool that logs each job that it runs.

Like a real model, it sees only the history, so it repeats a job whose call is missing there.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hookbench.engine.hooks.approvals import Approved, Denied
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.settings import SettingsFile
from hookbench.engine.tools.python import compute_file_digest
from tests.support.server import make_text_response, make_tool_call_response

TOOL_SOURCE = '''
import time
from pathlib import Path
from hookbench.engine.tools.python import tool

@tool
def run(job: int) -> str:
    """Run a job. The delays give a kill time to land before and after its side effect."""
    time.sleep(0.002)
    with Path(__file__).with_suffix(".txt").open("a") as file:
        file.write(f"{job}\\n")
    time.sleep(0.002)
    return "completed"
'''


def is_job_allowed(job):
    return job % 4 != 0


class JobApprover:
    async def decide(self, approval):
        return Approved() if is_job_allowed(approval.target["job"]) else Denied()


class JobServer(ThreadingHTTPServer):
    def __init__(self, home, directory):
        super().__init__(("127.0.0.1", 0), _JobRequestHandler)
        (tool_path := directory / "jobs.py").write_text(TOOL_SOURCE)
        self._log_path = tool_path.with_suffix(".txt")
        self._log_path.touch()
        url = f"http://127.0.0.1:{self.server_port}/v1"
        profile = Profile(name="m", kind="compatible", model="m", base_url=url, window=4096)
        settings = {
            "profiles": [profile],
            "model": "m",
            "python_tools": {str(tool_path): compute_file_digest(tool_path)},
        }
        home.create()
        SettingsFile(home.settings).update(lambda _: settings)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def completed_jobs(self):
        return [int(job) for job in self._log_path.read_text().split()]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _choose_reply(messages):
    if messages[-1]["role"] == "tool":
        return make_text_response("That is ", "done.")
    previous_calls = [*message.get("tool_calls", ()) for message in messages]
    previous_jobs = [json.loads(call["function"]["arguments"])["job"] for call in previous_calls]
    return make_tool_call_response("jobs.run", job=max(previous_jobs, default=0) + 1)


class _JobRequestHandler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        with suppress(ConnectionError):
            self.send_error(404)

    def do_POST(self):
        with suppress(ConnectionError, ValueError):  # The client may be killed at any time.
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            reply = _choose_reply(messages)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(b"".join(reply.chunks))

    def log_message(self, *_):
        pass
