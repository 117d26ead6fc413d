"""Runs the example programs of a documentation page."""

import os
import re
import subprocess
import sys


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_program(blocks, working_directory, **environment):
    """Return the output of `blocks` as one program, which must not warn or import Qt."""
    source = "\n".join([*blocks, "import sys; assert 'PySide6' not in sys.modules"])
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", source],
        cwd=working_directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout
