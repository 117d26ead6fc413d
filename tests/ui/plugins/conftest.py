import pytest
from PySide6.QtCore import Qt

from hookbench.engine.models.registry.profiles import Profile
from tests.support.editor import editor_driver, plugin  # noqa: F401
from tests.support.prompt_tests import write_function_with_tests
from tests.support.server import ChatServer
from tests.support.window import wait_until

CASES = """
- {name: renders, inputs: {word: hi}, prompt: [contains: Say hi]}
- {name: greets, inputs: {word: hi}, reply: [contains: hi]}
"""


@pytest.fixture
def function_directory(home):
    home.create()
    write_function_with_tests(home.prompts / "Mine" / "Other", "")
    return write_function_with_tests(home.prompts / "Mine" / "Greet", CASES)


@pytest.fixture
def open_function(user):
    """An async function that opens a prompt function by name and returns the runner."""

    async def open_by_name(name):
        await user.click_widget("Plugins")
        await user.click_item("Plugins list", name)
        runner = user.window.pages["plugins"].runner
        await wait_until(lambda: runner.edited and runner.edited.files.name == name)
        return runner

    return open_by_name


@pytest.fixture
async def runner(function_directory, open_function):
    return await open_function("Greet")


@pytest.fixture
def select_tab(user):
    async def click_tab(name):
        bar = await user.wait_for_widget("Ways to try the prompt")
        index = [bar.tabText(i) for i in range(bar.count())].index(name)
        user.qtbot.mouseClick(bar, Qt.MouseButton.LeftButton, pos=bar.tabRect(index).center())

    return click_tab


@pytest.fixture
async def second_server(user):
    """The server of a second model."""
    with ChatServer() as server:
        profile = Profile(name="second", kind="compatible", model="second", base_url=server.url)
        await user.window.app_context.update_settings(
            lambda s: {"profiles": [*s.profiles, profile]}
        )
        yield server
