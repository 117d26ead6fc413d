"""The turns that Hookbench and its peers run, and how each process times them.

The peers import this module in their own environments, so it uses only the standard library.
"""

import asyncio
import json
import statistics
import sys
import time
from dataclasses import dataclass

CHUNK_SIZE = 4
FINAL_ANSWER = "done"
MARKDOWN_REPLY = (
    "### A heading\n\nA paragraph with *emphasis* and `code`, which is long enough to need a "
    "second line in the transcript of a chat.\n\n"
    "1. one\n2. two\n\n```python\nprint(sum(range(9)))\n```\n\n"
)
USER_MESSAGE = "go"
SAMPLE_COUNT = 5


@dataclass(frozen=True)
class Workload:
    model: str
    """A model name that `benchmarks.scripted_server` accepts."""
    history_length: int = 0

    @property
    def title(self):
        return f"{self.model}, history {self.history_length}"

    def build_history(self):
        """Return the earlier messages as `(role, text)` pairs of about 100 words each."""
        return [
            ("assistant" if index % 2 else "user", f"message {index} " + "word " * 100)
            for index in range(self.history_length)
        ]

    def check_reply(self, reply):
        """Raise if the turn ended early, which would make its client look fast."""
        script, count = self.model.split("-")
        expected_length = len(FINAL_ANSWER) if script == "loop" else int(count) * CHUNK_SIZE
        if abs(len(reply) - expected_length) > 2:  # A client may strip trailing newlines.
            raise RuntimeError(
                f"The reply of {self.model} must have {expected_length} characters, "
                f"got {len(reply)}: {reply[:200]!r}"
            )


WORKLOADS = (Workload("loop-20"), Workload("loop-20", history_length=200), Workload("stream-5000"))


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def measure_workload(open_client, base_url, workload):
    """Return the median CPU time of a turn in milliseconds, after one warm-up turn."""
    samples = []
    async with open_client(base_url, workload) as run_turn:
        for _ in range(1 + SAMPLE_COUNT):
            start_time = time.process_time()
            reply = await run_turn()
            samples.append((time.process_time() - start_time) * 1000)
            workload.check_reply(reply)
    return statistics.median(samples[1:])


async def run_single_turn(open_client, base_url, workload):
    async with open_client(base_url, workload) as run_turn:
        workload.check_reply(await run_turn())


def run_client(open_client):
    """Run a client's command line.

    `open_client(base_url, workload)` is an async context manager. It yields an async function
    that runs one turn and returns the text of the reply.
    """
    match sys.argv[1:]:
        case [base_url]:
            times = [asyncio.run(measure_workload(open_client, base_url, w)) for w in WORKLOADS]
            print(json.dumps(times))
        case [base_url, model]:
            asyncio.run(run_single_turn(open_client, base_url, Workload(model)))
        case _:
            sys.exit("Arguments: BASE_URL to time every workload, or BASE_URL MODEL for one turn.")
