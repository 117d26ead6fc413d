import pytest

from hookbench.engine.tools.pure import PURE_TOOLS


@pytest.fixture
def pure():
    return [tool.definition for tool in PURE_TOOLS]
