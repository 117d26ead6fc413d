import json

import pytest

from hookbench.engine.errors import PromptError
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.prompts.loader import FunctionFiles, load_function, load_library
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.prompt_corpus import write_corpus


@pytest.fixture
def files(tmp_path):
    directory = tmp_path / "Plugin" / "Function"
    return FunctionFiles("Plugin", directory / "skprompt.txt", directory / "config.json")


@pytest.fixture
def render_prompt(files):
    """A function that renders a template to (role, content) pairs."""

    async def render_prompt(template, arguments=None, config=None, tools=PURE_TOOLS):
        load_result = load_function(files, template, json.dumps(config or {}))
        if not load_result.function:
            raise PromptError(load_result.diagnostics[0].message, load_result.diagnostics[0].line)
        rendering = await load_result.function.render(arguments or {}, PreviewContext(tools))
        return [(message.role, message.content) for message in rendering.messages]

    return render_prompt


@pytest.fixture
def corpus(tmp_path):
    """The loaded library of `tests.support.prompt_corpus`."""
    return load_library(write_corpus(tmp_path / "corpus"))


@pytest.fixture
def public_entries(shared_data):
    """The valid functions in the third-party data."""
    directories = [shared_data / "sk-samples", *(shared_data / "prompts-in-the-wild").glob("*/")]
    entries = [*load_library(directory).entries for directory in directories]
    return [entry for entry in entries if entry.function]
