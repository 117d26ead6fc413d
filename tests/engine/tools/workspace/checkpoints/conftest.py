from contextlib import closing

import pytest

from tests.support.checkpoints import RecordedConversation


@pytest.fixture
def conversation(home, workspace):
    with closing(RecordedConversation(home, workspace)) as opened:
        yield opened
