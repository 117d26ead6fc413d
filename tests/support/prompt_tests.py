"""A builder for a prompt function directory with a tests file."""

import json
from textwrap import dedent


def write_function_with_tests(directory, tests, prompt="Say {{$word}}", **settings):
    directory.mkdir(parents=True)
    (directory / "skprompt.txt").write_text(prompt)
    (directory / "config.json").write_text(
        json.dumps({"execution_settings": {"default": settings}})
    )
    (directory / "tests.yaml").write_text(f"cases:\n{dedent(tests)}\n")
    return directory
