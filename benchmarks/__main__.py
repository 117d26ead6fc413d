"""Runs the speed benchmarks in sequence, each in its own process. See docs/speed.md.

Usage, from the checkout: python -m benchmarks [NAME ...]
"""

import argparse
import subprocess
import sys

from benchmarks.environments import REPOSITORY_ROOT, SEMANTIC_KERNEL

BENCHMARK_NAMES = (
    "turn",
    "prompts",
    "traces",
    "window",
    "stalls",
    "editor",
    "chats",
    "checkpoints",
)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description="Run the benchmarks.")
    parser.add_argument("names", nargs="*", choices=BENCHMARK_NAMES, help="default: all")
    for name in parser.parse_args().names or BENCHMARK_NAMES:
        print(f"\n== {name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        if name == "prompts":
            command.append(SEMANTIC_KERNEL.ensure_installed())
        if status := subprocess.run(command, cwd=REPOSITORY_ROOT).returncode:
            sys.exit(f"benchmarks.{name} exited with status {status}.")


if __name__ == "__main__":
    main()
