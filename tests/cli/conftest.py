import json
import os
import pty
import select
import subprocess
import sys
from contextlib import ExitStack

import pytest

from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH

COMMAND = [sys.executable, "-m", "hookbench"]
TIMEOUT_SECONDS = 60


class CommandProcess(subprocess.Popen):
    def wait_for_exit(self, stdin=None):
        self.out, self.err = (data.decode() for data in self.communicate(stdin, TIMEOUT_SECONDS))
        return self

    @property
    def json(self):
        """All of standard output, which must be exactly one JSON value."""
        return json.loads(self.out)

    def read_until(self, descriptor, text):
        output = b""
        while text.encode() not in output:
            assert select.select([descriptor], [], [], TIMEOUT_SECONDS)[0], output
            chunk = os.read(descriptor, 1)
            assert chunk, output
            output += chunk
        return output.decode(errors="replace")


@pytest.fixture
def start_command(tmp_path):
    """Return a function that starts `hookbench`. Leftover processes are killed after the test."""
    with ExitStack() as stack:

        def start_process(*args, **options):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = CommandProcess([*COMMAND, *args], cwd=tmp_path, **pipes | options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.fixture
def hookbench(start_command):
    return lambda *args, stdin=b"": start_command(*args).wait_for_exit(stdin)


@pytest.fixture
def model_options(server):
    return "--model", "compatible:m", "--base-url", server.url


@pytest.fixture
def write_policy(tmp_path):
    """Return a function that writes the default policy with additional rules."""

    def write_policy_file(*rules):
        policy = json.loads(DEFAULT_POLICY_PATH.read_text())
        binding = next(b for b in policy["bindings"] if b["kind"] == "hookbench.rules")
        binding["config"]["rules"] += rules
        (path := tmp_path / "policy.json").write_text(json.dumps(policy))
        return path

    return write_policy_file


class PseudoTerminal:
    """Runs a command with a pseudo-terminal as its standard input and error, and types into it."""

    def __init__(self, start_command):
        self._start_command = start_command
        self.master_fd, self.slave_fd = pty.openpty()

    def run_command(self, *args):
        self.process = self._start_command(*args, stdin=self.slave_fd, stderr=self.slave_fd)

    def expect_output(self, text):
        return self.process.read_until(self.master_fd, text)

    def send_keys(self, keys):
        os.write(self.master_fd, keys.encode())

    def answer_question(self, question, line):
        output = self.expect_output(question)
        self.send_keys(f"{line}\n")
        return output

    def read_json_result(self):
        return json.loads(self.process.communicate(timeout=TIMEOUT_SECONDS)[0])


@pytest.fixture
def terminal(start_command):
    yield (opened := PseudoTerminal(start_command))
    os.close(opened.master_fd)
    os.close(opened.slave_fd)
