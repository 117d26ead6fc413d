import subprocess
import sys

from PySide6.QtCore import QSize

from hookbench.ui import app
from hookbench.ui.window import compute_initial_size


def test_startup_does_not_import_preloaded_modules():
    script = "import sys, hookbench.bootstrap, hookbench.ui.window; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"httpx", "regex", "qtawesome", "hookbench.engine.prompts.function"} & set(loaded)


async def test_preloading_builds_plugins_page(user):
    await app._preload_modules(user.window)
    assert (list(user.window.pages), user.window.current_view) == (["chats", "plugins"], "chats")


def test_first_window_fits_available_screen():
    assert compute_initial_size(QSize(1024, 700)) == QSize(1016, 660)
    assert compute_initial_size(QSize(1920, 1080)) == QSize(1280, 800)
