"""Tests that prompts load and render the same in the real `semantic-kernel` package."""

import json
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import platformdirs
import pytest

from hookbench.engine.home import PROMPT_LIBRARY
from hookbench.engine.prompts.binding import resolve_function
from hookbench.engine.prompts.config import build_sampling_settings
from hookbench.engine.prompts.config_fields import NUMERIC_SETTINGS
from hookbench.engine.prompts.editing.file_operations import create_function
from hookbench.engine.prompts.editing.scaffolds import SCAFFOLDS
from hookbench.engine.prompts.editing.upgrade import upgrade_config
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.prompts.lint.context import PYTHON_RUNTIME
from hookbench.engine.prompts.lint.linter import lint_saved_function
from hookbench.engine.prompts.loader import load_library, read_function_texts
from hookbench.engine.prompts.template import get_called_functions
from hookbench.engine.tools.base import find_tool
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.lint_cases import PYTHON_CASES, VALID_CASES

PEER = Path(__file__).parents[2] / "support" / "semantic_kernel_peer.py"
COMPARED_SETTINGS = (*NUMERIC_SETTINGS.keys() - {"top_k"}, "stop")


@pytest.fixture(scope="module")
def interpreter():
    environment = platformdirs.user_cache_path("hookbench-tests") / "semantic-kernel"
    if not (executable := shutil.which("python", path=environment / "bin")):
        pytest.skip("semantic-kernel has no environment; packaging/test-servers makes one")
    return executable


@pytest.fixture
def find_differences(interpreter):
    """A function that runs entries in both runtimes, and returns the requests that differ."""

    async def find_differences(entries):
        functions = [entry.function for entry in entries]
        tools = [
            replace(t, effect="read") for t in (*PURE_TOOLS, *(f.as_tool() for f in functions))
        ]
        jobs = [build_job(entry, tools) for entry in entries]
        command = [interpreter, "-I", PEER]
        process = subprocess.run(command, input=json.dumps(jobs).encode(), capture_output=True)  # noqa: ASYNC221
        assert process.returncode == 0, process.stderr.decode()
        mismatches = {}
        for entry, job, theirs in zip(entries, jobs, json.loads(process.stdout), strict=True):
            ours = await render_request(entry.function, job["arguments"], tools)
            if (pair := (normalize_request(ours), normalize_request(theirs)))[0] != pair[1]:
                mismatches[entry.files.function_path] = pair
        return mismatches

    return find_differences


def build_job(entry, tools):
    function, plugin = entry.function, entry.files.function_path.parent
    calls = set(get_called_functions(function.template))
    return {
        "parent": str(plugin.parent),
        "plugin": plugin.name,
        "function": function.name,
        "arguments": {i.name: f"<{i.name}> & é's" for i in function.inputs if not i.default},
        "calls": [resolve_function(partial(find_tool, tools), name).name for name in calls],
    }


async def render_request(function, arguments, tools):
    lenient = [replace(tool, schema={"properties": {"input": {}}}) for tool in tools]
    prompt = await function.render(arguments, PreviewContext(lenient))
    return {
        "messages": [[m.role, m.content, m.images] for m in prompt.messages],
        "settings": build_sampling_settings(function.config.get_settings("")),
        "description": function.config.description,
        "required": [i.name for i in function.inputs if i.required],
    }


def normalize_request(request):
    """Remove known differences: whitespace around messages, CRLF and unsent settings."""
    if "error" in request:
        return request
    return request | {
        "messages": [(r, t.replace("\r\n", "\n").strip(), i) for r, t, i in request["messages"]],
        "settings": {
            key: value for key, value in request["settings"].items() if key in COMPARED_SETTINGS
        },
    }


def write_functions(root, functions):
    """Write and load each function in its own plugin: one error makes the peer reject a plugin."""
    entries = []
    for number, (template, config, *_) in enumerate(functions):
        (directory := root / f"P{number}" / "F").mkdir(parents=True)
        (directory / "skprompt.txt").write_bytes(template.encode())
        text = config if isinstance(config, str) else json.dumps(config)
        (directory / "config.json").write_bytes(text.encode())
        entries += load_library(directory).entries
    return entries


async def test_bundled_prompts_match_semantic_kernel(find_differences):
    entries = load_library(PROMPT_LIBRARY).entries
    assert entries
    assert await find_differences(entries) == {}


async def test_scaffolds_and_valid_cases_match_semantic_kernel(find_differences, tmp_path):
    for number, scaffold in enumerate(SCAFFOLDS.values()):
        if scaffold.suffix != ".prompty":
            create_function(tmp_path / "Mine", f"New{number}", scaffold)
    new = load_library(tmp_path / "Mine").entries
    assert await find_differences([*new, *write_functions(tmp_path, VALID_CASES)]) == {}


async def test_python_portability_cases_differ_in_semantic_kernel(find_differences, tmp_path):
    entries = write_functions(tmp_path, PYTHON_CASES)
    differing = await find_differences(entries)
    pairs = zip(entries, PYTHON_CASES, strict=True)
    assert [case for entry, case in pairs if entry.files.function_path not in differing] == []


async def test_upgraded_config_matches_semantic_kernel(find_differences, tmp_path):
    old = """// From 2023.
    {"Description": "Greets", "completion": {"MaxTokens": "12", "seed": 5, "stop_sequences": "x"},
     "input": {"parameters": [{"name": "n", "defaultValue": 3, "required": "false"},]}}"""
    before, after = write_functions(tmp_path, [("{{$n}}", old), ("{{$n}}", upgrade_config(old))])
    assert list(await find_differences([before, after])) == [before.files.function_path]


async def test_upgraded_corpus_matches_semantic_kernel(find_differences, corpus, tmp_path):
    entries = write_upgraded(tmp_path, [entry for entry in corpus.entries if entry.function])
    portable = list(filter(is_portable, entries))
    assert len(portable) > 0.8 * len(entries)
    assert await find_differences(portable) == {}


async def test_upgraded_public_prompts_match_semantic_kernel(
    find_differences, public_entries, tmp_path
):
    entries = write_upgraded(tmp_path, public_entries)
    portable = list(filter(is_portable, entries))
    assert len(portable) > 0.8 * len(entries)
    assert await find_differences(portable) == {}


def write_upgraded(root, entries):
    texts = [read_function_texts(entry.files) for entry in entries]
    return write_functions(root, [(prompt, upgrade_config(old) or old) for prompt, old in texts])


def is_portable(entry):
    """Return whether the linter has no objection for Python, and no input must be a list."""
    for diagnostic in lint_saved_function(entry, PURE_TOOLS):
        if diagnostic.severity == "error" or diagnostic.rule == "invalid-message":
            return False
        if PYTHON_RUNTIME in diagnostic.message:
            return False
    return "#each" not in read_function_texts(entry.files)[0]
