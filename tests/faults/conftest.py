import pytest

from tests.cli.conftest import hookbench, model_options, start_command  # noqa: F401
from tests.faults.job_server import JobServer


@pytest.fixture
def job_server(home, tmp_path):
    with JobServer(home, tmp_path) as running:
        yield running
