from hookbench import Workspace
from tests.support.builders import KEY, run_turn
from tests.support.scripted import make_call


async def test_trace_counts_masks_in_read_result(workspace):
    (workspace / "notes.txt").write_text(f"key {KEY}\nplain\n")
    calls = [make_call("files.read", path="notes.txt", first_line=line) for line in (1, 2)]
    turn = await run_turn(*calls, tools=Workspace(workspace))
    steps = turn.get_steps("post_tool_call")
    assert [step.metadata.get("result_metadata") for step in steps] == [{"mask_count": 1}, None]
