import pytest

from tests.support.window_changes import disable_approvals, enable_shell


@pytest.fixture
def permissive_settings(default_settings, home):
    enable_shell(home)
    disable_approvals(home)


@pytest.fixture
async def user(launch_window, permissive_settings):
    async with launch_window() as driver:
        yield driver
