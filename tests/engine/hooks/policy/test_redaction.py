import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.utils.masking import Masker
from tests.support.builders import (
    KEY,
    make_binding,
    make_policy,
    make_rules,
    make_tool,
    run_turn,
    segment_by_delta,
)
from tests.support.scripted import make_call


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (f"key {KEY} here", "key [masked:api-key] here"),
        ({"deep": [KEY, 1]}, '{"deep": ["[masked:api-key]", 1]}'),
        (ToolError(f"bad {KEY}"), "bad [masked:api-key]"),
        ("ann@mail.test", "ann@mail.test"),
    ],
)
async def test_default_policy_masks_secrets_in_tool_results(result, expected):
    turn = await run_turn(make_call("demo.act"), tools=[make_tool(effect="read", result=result)])
    assert turn.tool_results == [expected]
    assert KEY not in repr(turn.sink.events)


async def test_personal_data_is_masked_and_kinds_are_recorded():
    policy = make_policy(make_rules(), make_binding("redact", personal_data=True))
    turn = await run_turn(request=f"ann@mail.test has {KEY}", policy=policy)
    assert turn.model.requests[0].messages[0].content == "[masked:email] has [masked:api-key]"
    assert turn.get_verdict("input")["message"] == "Masked: api-key, email"


async def test_key_registered_after_load_is_masked():
    policy = Policy.load(masker=(masker := Masker()))
    masker.add_secret("plainwordkey")
    tools = [make_tool(effect="read", result="a plainwordkey")]
    assert (await run_turn(make_call("demo.act"), tools=tools, policy=policy)).tool_results == [
        "a [masked:key]"
    ]


async def test_secret_split_across_deltas_is_masked():
    policy = make_policy(make_rules(), make_binding("redact", ["post_model_call"]))
    turn = await run_turn([KEY[:12], KEY[12:]], policy=policy, segmenter=segment_by_delta)
    assert turn.sink.released_text == "[masked:api-key]"


@pytest.mark.parametrize("effect", ["command", "external"])
async def test_call_with_masked_argument_is_rejected(effect):
    turn = await run_turn(
        make_call("demo.act", text="K=[masked:key]"), tools=[make_tool(effect=effect)]
    )
    assert turn.tool_results == [
        "The arguments of demo.act contain a mask, [masked:key], in place of a real value."
    ]
    assert turn.get_steps("pre_tool_call") == []
