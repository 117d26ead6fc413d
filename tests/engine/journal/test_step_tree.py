from hookbench.engine.journal.entries import parse_entry
from hookbench.engine.journal.step_tree import build_step_tree


def make_step(point, action_id="", parent_id="", call_ids=()):
    record = {"interception_point": point, "mode": "enforce", "verdict": {"decision": "allow"}}
    calls = [{"id": call_id, "name": "tool"} for call_id in call_ids]
    fields = {"record": record, "action": action_id, "within": parent_id, "calls": calls}
    return parse_entry({"seq": 0, "kind": "step", **fields})


def make_model_call(reply_id, parent_id="", call_ids=()):
    return [
        make_step("pre_model_call", reply_id, parent_id),
        make_step("post_model_call", reply_id, parent_id, call_ids),
    ]


def make_tool_call(call_id, parent_id="", nested_steps=()):
    return [
        make_step("pre_tool_call", call_id, parent_id),
        *nested_steps,
        make_step("post_tool_call", call_id, parent_id),
    ]


def make_tool_message(call_id):
    call = {"id": call_id, "name": "tool"}
    return parse_entry({"seq": 0, "kind": "message", "id": "m", "role": "tool", "call": call})


def get_outline(action):
    return [(child.id, child.depth, get_outline(child)) for child in action.children]


def test_step_tree_groups_steps_and_messages_by_action():
    entries = [
        make_step("input"),
        *make_model_call("r1", call_ids=["valid", "invalid"]),
        *make_tool_call("valid"),
        make_tool_message("valid"),
        make_tool_message("invalid"),
    ]
    root = build_step_tree(entries).root
    model_call, tool_call = root.children
    assert (root.steps, root.pre_step) == (entries[:1], None)
    assert [tool_call.pre_step, tool_call.post_step, tool_call.message] == entries[3:6]
    assert model_call.requested_calls["valid"] is tool_call
    invalid_call = model_call.requested_calls["invalid"]
    assert (invalid_call.steps, invalid_call.message) == ([], entries[6])


def test_step_tree_separates_calls_that_reuse_an_id():
    nested_steps = [
        *make_model_call("n1", "c", call_ids=["c"]),
        *make_tool_call("c", "c"),
        *make_model_call("n2", "c"),
    ]
    entries = [
        *make_model_call("r1", call_ids=["c"]),
        *make_tool_call("c", nested_steps=nested_steps),
        make_tool_message("c"),
        *make_model_call("r2", call_ids=["c"]),
        make_step("pre_tool_call", "c"),
    ]
    root = build_step_tree(entries).root
    assert get_outline(root) == [
        ("r1", 0, []),
        ("c", 0, [("n1", 1, []), ("c", 1, []), ("n2", 1, [])]),
        ("r2", 0, []),
        ("c", 0, []),
    ]
    _, finished_call, _, running_call = root.children
    assert finished_call.post_step and finished_call.message
    assert (running_call.post_step, running_call.message) == (None, None)
