from tests.engine.journal.conftest import conversation_id, journal, record_turns  # noqa: F401
from tests.support.traces import other_installation, trace_recorder  # noqa: F401
