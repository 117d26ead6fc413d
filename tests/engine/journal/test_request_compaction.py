import asyncio

from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.journal.request_compaction import compact_request, expand_request
from hookbench.engine.traces.exports.importing import import_trace
from hookbench.engine.traces.replay.run import replay_file
from tests.support.builders import make_policy, make_rule, make_rules


@given(st.integers(0, 60))
def test_compacted_request_is_short_and_round_trips(count):
    bodies, parts = [], [{"first": number} for number in range(count)]
    compacted = compact_request(parts, lambda body: bodies.append(body) or len(bodies) - 1)
    assert len(compacted) < 10
    assert expand_request({"request": compacted}, bodies.__getitem__) == parts


async def test_compacted_request_survives_single_turn_export(trace_recorder, other_installation):
    rewrite_policy = make_policy(
        make_rules(make_rule("rewrite", at="pre_model_call", text="cat", replace="dog"))
    )
    async with trace_recorder.open_session(*["Answer"] * 12, policy=rewrite_policy) as agent:
        for turn in range(12):
            await agent.run(f"cat {turn}", trace_recorder.get_branch(), system="Be kind")
    export, journal = trace_recorder.save_export(turn=12), other_installation.journal
    imported_id = import_trace(journal.path, export).conversation_id
    [step] = [entry for entry in journal.read_entries(imported_id) if "request" in entry.data]
    assert "earlier" in step.data["request"][0]
    assert journal.read_request(imported_id, step) == agent.model.requests[-1].messages
    assert "dog 0" in trace_recorder.save_export("html", turn=12).read_text("utf-8")
    report = await asyncio.to_thread(replay_file, export)
    assert (report.changed, report.unreplayable) == ([], [])
