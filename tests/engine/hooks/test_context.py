from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.hooks import context as wire
from hookbench.engine.messages import Message, ToolCall


@given(st.text(), st.text(min_size=1))
def test_split_reasoning_inverts_join_reasoning(text, reasoning):
    assert wire.split_reasoning(wire.join_reasoning(text, reasoning)) == (text, reasoning)


def test_parse_messages_preserves_ids_of_unchanged_messages():
    call = ToolCall("c", "demo.act", {"a": 1})
    messages = [
        Message("user", "go", id="1"),
        Message("assistant", "", id="2"),
        Message("tool", "done", call=call, id="3"),
        Message("user", "go", id="4"),
    ]
    sent = wire.serialize_messages(messages)
    sent[2]["content"] = "changed"
    parsed = wire.parse_messages(sent, messages)
    assert parsed == [*messages[:2], Message("tool", "changed", call=call), messages[3]]
