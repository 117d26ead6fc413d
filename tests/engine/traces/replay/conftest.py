from tests.engine.agent.test_tool_context import load_prompts  # noqa: F401
from tests.support.traces import other_installation, trace_recorder  # noqa: F401
