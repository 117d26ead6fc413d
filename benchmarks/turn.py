"""Times a turn in Hookbench and in its peers, against a local server with no latency.

Usage: python -m benchmarks.turn [--rounds N] [--no-peers]

The first run installs the peers into build/benchmarks.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

from benchmarks.environments import AGENT_FRAMEWORK, REPOSITORY_ROOT, SEMANTIC_KERNEL
from benchmarks.workloads import USER_MESSAGE, WORKLOADS

PROCESS_WORKLOAD = WORKLOADS[0]


@contextmanager
def start_scripted_server():
    """Run the server in its own process, so that it uses no client's CPU time. Yield its URL."""
    command = [sys.executable, "-m", "benchmarks.scripted_server"]
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.terminate()


def build_client_commands(include_peers):
    clients = {
        "Hookbench": (sys.executable, "hookbench_client"),
        "Baseline": (sys.executable, "baseline"),
    }
    if include_peers:
        clients["Agent Framework"] = (AGENT_FRAMEWORK.ensure_installed(), "agent_framework_client")
        clients["Semantic Kernel"] = (SEMANTIC_KERNEL.ensure_installed(), "semantic_kernel_client")
    return {
        name: [python, "-m", f"benchmarks.clients.{module}"]
        for name, (python, module) in clients.items()
    }


def run_process(command, environment):
    """Return the standard output of `command`, and its wall time in milliseconds."""
    start_time = time.perf_counter()
    process = subprocess.run(
        command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True
    )
    elapsed_ms = (time.perf_counter() - start_time) * 1000
    if process.returncode:
        sys.exit(f"{command} exited with status {process.returncode}:\n{process.stderr}")
    return process.stdout, elapsed_ms


def measure_clients(commands, base_url, round_count, environment):
    """Return each client's medians: the CPU time of each workload, then a process's wall time."""
    model = PROCESS_WORKLOAD.model
    single_turn_commands = {name: [*command, base_url, model] for name, command in commands.items()}
    single_turn_commands["Hookbench"] = [
        *(sys.executable, "-m", "hookbench", "ask", USER_MESSAGE),
        *("--model", f"compatible:{model}", "--base-url", base_url),
    ]
    for command in single_turn_commands.values():
        run_process(command, environment)  # Fill the bytecode and disk caches.
    samples = {name: [] for name in commands}
    # The clients alternate, so that a change in the machine's speed affects all of them.
    for _ in range(round_count):
        for name, command in commands.items():
            output, _ = run_process([*command, base_url], environment)
            _, process_ms = run_process(single_turn_commands[name], environment)
            samples[name].append([*json.loads(output), process_ms])
    return {
        name: [statistics.median(column) for column in zip(*rows, strict=True)]
        for name, rows in samples.items()
    }


def print_table(medians):
    print("Milliseconds, and Hookbench's time divided by that")
    headings = [*(workload.title for workload in WORKLOADS), "whole process"]
    print(" " * 16, *(f"{heading:>22}" for heading in headings))
    for name, row in medians.items():
        pairs = zip(row, medians["Hookbench"], strict=True)
        print(f"{name:16}", *(f"{ms:15.0f} {hookbench_ms / ms:6.2f}" for ms, hookbench_ms in pairs))


def main():
    parser = argparse.ArgumentParser(description="Time a turn in Hookbench and in its peers.")
    parser.add_argument("--rounds", type=int, default=7, help="processes per client; default: 7")
    parser.add_argument("--no-peers", action="store_true", help="only Hookbench and the baseline")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {args.rounds}")
    commands = build_client_commands(include_peers=not args.no_peers)
    with tempfile.TemporaryDirectory() as home, start_scripted_server() as base_url:
        environment = os.environ | {
            "HOOKBENCH_HOME": home,
            "PYTHONDONTWRITEBYTECODE": "",
            "no_proxy": "127.0.0.1",
        }
        print_table(measure_clients(commands, base_url, args.rounds, environment))


if __name__ == "__main__":
    main()
