import asyncio
import os
from pathlib import Path

import hypothesis
import keyring
import platformdirs
import pytest

from hookbench.bootstrap import open_workbench
from hookbench.engine.events import discard_event
from hookbench.engine.home import Home
from hookbench.engine.models.local.starter import fetch_starter
from tests.support.keychain import MemoryKeyring
from tests.support.server import ChatServer

# The same with or without a screen, and no window takes the keyboard from whoever runs the tests.
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a data directory of its own, and none of the user's keys."""
    monkeypatch.setenv("HOOKBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")  # For children.
    monkeypatch.setenv("HOOKBENCH_LOCAL_SERVERS", "")  # The first run probes nothing of the user's.
    monkeypatch.setattr("hookbench.engine.models.retries.FIRST_DELAY", 0.001)
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    return Home.default()


@pytest.fixture(autouse=True)
def system_keychain():
    keyring.set_keyring(backend := MemoryKeyring())
    return backend


@pytest.fixture
def workspace(tmp_path):
    (directory := tmp_path / "workspace").mkdir()
    return directory


@pytest.fixture
def server():
    with ChatServer() as chat_server:
        yield chat_server


@pytest.fixture
async def workbench(home):
    async with open_workbench(home) as workbench:
        yield workbench


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the outside test data is not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def starter_file():
    """The real starter model, downloaded once into the user's cache."""
    directory = platformdirs.user_cache_path("hookbench-tests")
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(fetch_starter(directory, discard_event))


@pytest.fixture
def starter(home, starter_file):
    """A home that has the starter model already."""
    home.models.mkdir(parents=True)
    (home.models / starter_file.name).symlink_to(starter_file)
    return starter_file
