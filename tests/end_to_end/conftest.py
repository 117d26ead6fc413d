from tests.support.window import (  # noqa: F401
    default_settings,
    launch_window,
    pytest_asyncio_loop_factories,
    theme,
    user,
)
