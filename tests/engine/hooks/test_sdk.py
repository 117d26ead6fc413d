from agent_hooks import AgentContextBuilder
from hypothesis import example, given
from hypothesis import strategies as st

from hookbench.engine.hooks import sdk
from hookbench.engine.hooks.context import Context
from hookbench.engine.hooks.emission import Emission
from tests.support.builders import make_policy

LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
POLICY = make_policy()


@given(VALUES)
@example(float("nan"))
@example(2**64)
@example(1e22)
@example("\ud800")
async def test_fast_encoder_preserves_verdict_and_identity(value):
    sdk.install_encoder()
    builder = AgentContextBuilder(agent_id="a", framework="f", session_id="s")
    plain = builder.post_model_call(
        model_id="m", content=[value], tool_calls=[], finish_reason="stop"
    )
    actual, expected = [
        await Emission().emit(POLICY.create_emitter(), c) for c in (Context(plain), plain)
    ]
    assert (actual.input_identity, actual.enforced_identity, actual.verdict.reason) == (
        expected.input_identity,
        expected.enforced_identity,
        expected.verdict.reason,
    )
