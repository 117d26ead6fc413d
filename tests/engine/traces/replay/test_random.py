"""Random policies on random conversations."""

import asyncio
import json
from contextlib import closing
from dataclasses import replace

from agent_hooks import InterceptionRecord
from hypothesis import given, settings
from hypothesis import strategies as st

from hookbench.engine.hooks.approvals import Approved, Denied, Remember
from hookbench.engine.hooks.breakpoints import Breakpoints
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy.rules import Rule
from hookbench.engine.messages import Message, generate_id
from hookbench.engine.traces.replay.comparer import get_policy_decision
from hookbench.engine.traces.replay.run import replay_conversation
from tests.engine.traces.replay.test_recorded_policy import (
    LABELS,
    WEB,
    delay_tool,
    get_skipped_steps,
)
from tests.support.builders import (
    COMPOSITIONS,
    make_binding,
    make_document,
    make_rule,
    make_rules,
    make_tool,
    segment_by_delta,
)
from tests.support.scripted import ScriptedApprover, make_call
from tests.support.traces import ScriptedConversation

POINTS = ["input", "pre_model_call", "post_model_call", "pre_tool_call", "post_tool_call", "output"]
WORDS = st.sampled_from(["cat", "dog", "owl"])
RULES = st.builds(
    lambda action, at, text, more: (
        make_rule(action, id=generate_id(), at=at, **more)
        | ({"text": text, "replace": "bee"} if action == "rewrite" else {"text": text})
    ),
    st.sampled_from(["allow", "warn", "ask", "ask", "deny", "rewrite"]),
    st.sampled_from(POINTS),
    WORDS,
    st.sampled_from([{}, {}, {"labels": "untrusted:*"}]),
)
CALLS = st.tuples(st.sampled_from(["demo.act", "web.get", "t.read", "P.Ask", "no.such"]), WORDS)


@settings(max_examples=25)
@given(
    st.lists(st.lists(RULES, max_size=3), min_size=1, max_size=2),
    st.sampled_from(COMPOSITIONS),
    st.sampled_from(["enforce", "enforce", "enforce", "evaluate_only"]),
    st.lists(WORDS | st.lists(CALLS, min_size=1, max_size=3), min_size=2, max_size=8),
    st.lists(st.sampled_from(POINTS), max_size=2),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_recorded_policy_yields_no_changes(
    tmp_path, bindings, composition, mode, script, paused_at, hashed, random
):
    class RandomApprover:
        async def decide(self, approval):
            await asyncio.sleep(0)
            edit = json.loads(json.dumps(approval.target).replace("cat", "dog"))
            answers = [Approved(), Approved(remember=Remember()), Approved(edit), Denied()]
            return Denied() if approval.error_message else random.choice(answers)

    async def call_model(args, scope):
        return await scope.call_model([Message("user", args["x"])], {}, tools[:3])

    async def record_and_replay():
        replies = [r if isinstance(r, str) else [make_call(n, x=x) for n, x in r] for r in script]
        breakpoints = Breakpoints([Rule(id="pause", action="ask", at=at) for at in paused_at])
        options = {
            "tools": tools,
            "approver": RandomApprover(),
            "breakpoints": breakpoints,
            "policy": Policy(document),
        }
        await tape.run_turns(
            *replies,
            *["owl"] * 30,
            prompt="cat",
            turn_count=3,
            segmenter=segment_by_delta,
            **options,
        )
        await get_skipped_steps(tape)

    tools = [make_tool(result="cat"), delay_tool(WEB, 3), make_tool("t.read", "read", "dog")]
    tools.append(replace(make_tool("P.Ask", "read"), run=call_model))
    limits = make_binding("budget", steps=5, repeats=2, tokens=150)
    bound = [*(make_rules(*rules) for rules in bindings), limits, LABELS]
    document = make_document(*bound, composition=composition, mode=mode)
    document["configuration"] |= {} if hashed else {"identity_provider": None}
    with closing(ScriptedConversation(tmp_path / generate_id())) as tape:
        asyncio.run(record_and_replay())


@settings(max_examples=25)
@given(
    st.lists(RULES, max_size=1),
    st.lists(RULES, min_size=1, max_size=4),
    st.sampled_from(COMPOSITIONS),
    st.lists(WORDS | CALLS, min_size=3, max_size=6),
)
def test_replay_predicts_real_run_until_divergence(tmp_path, old, new, composition, script):
    def record_turns(rules):
        """The policy, the conversation's place, and each step's stance by its entry."""
        document = make_document(make_rules(*rules), LABELS, composition=composition)
        replies = [r if isinstance(r, str) else make_call(r[0], x=r[1]) for r in script]
        options = {
            "tools": [make_tool(result="cat"), WEB],
            "approver": ScriptedApprover(*[Approved()] * 99),
        }
        with closing(ScriptedConversation(tmp_path / generate_id())) as tape:
            options |= {"prompt": "cat", "turn_count": 2, "policy": Policy(document)}
            asyncio.run(tape.run_turns(*replies, "owl", "owl", **options))
            steps = [
                entry
                for entry in tape.journal.read_entries(tape.conversation_id)
                if entry.kind == "step"
            ]
        records = {step.seq: InterceptionRecord.from_core(step.data["record"]) for step in steps}
        return (
            document,
            tape.location,
            {seq: get_policy_decision(r).decision for seq, r in records.items()},
        )

    (_, location, recorded), (document, _, real) = record_turns(old), record_turns(new)
    report = replay_conversation(*location, document)
    predicted = recorded | {change.seq: change.after.decision for change in report.changed}
    ends = [step.seq - 1 for step in report.unreplayable]
    ends += [report.diverged.seq] if report.diverged else []
    known = [decision for seq, decision in predicted.items() if seq <= min(ends, default=seq)]
    assert known == list(real.values())[: len(known) if ends else None]
