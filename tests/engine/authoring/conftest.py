import pytest

from hookbench.engine.chat import Chat
from hookbench.engine.prompts.loader import load_library
from hookbench.engine.settings import ChatSetup
from tests.support.prompt_tests import write_function_with_tests


@pytest.fixture
def greet(tmp_path):
    """The load result of the function Mine.Greet, whose template is `Say {{$word}}`."""
    [result] = load_library(write_function_with_tests(tmp_path / "Mine" / "Greet", "")).entries
    return result


@pytest.fixture
async def chat(workbench, server, greet):
    """A chat that stores the runs of `greet`."""
    setup = ChatSetup(model="compatible:tester", base_url=server.url)
    async with Chat(workbench, Chat.create(workbench, setup, greet.files.function_path)) as chat:
        yield chat
