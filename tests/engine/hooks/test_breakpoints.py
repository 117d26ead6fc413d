import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.agent.agent import Agent
from hookbench.engine.events import StepRecorded
from hookbench.engine.hooks.approvals import Approved, Denied, Remember
from hookbench.engine.hooks.breakpoints import Breakpoints
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.policy import PRESET_DIRECTORY, Policy
from hookbench.engine.hooks.policy.rules import Rule
from hookbench.engine.hooks.transform_diff import list_changes
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.scripted import EventRecorder, ScriptedApprover, ScriptedModel, make_call


def create_breakpoints(point):
    return Breakpoints([Rule(id="pause", action="ask", at=[point])])


async def run_with_breakpoints(breakpoints, approver, *replies, policy=None):
    sink = EventRecorder()
    authority = Authority(approver, breakpoints=breakpoints)
    model = ScriptedModel(*replies)
    async with Agent(model, PURE_TOOLS, policy=policy, authority=authority, sink=sink) as agent:
        return await agent.run("Go"), sink


async def test_stepping_pauses_at_every_point_and_records_each_pause():
    approver = ScriptedApprover(*[Approved(step=True)] * 9)
    replies = make_call("math.add", a=1, b=2), "3"
    result, sink = await run_with_breakpoints(
        create_breakpoints("agent_startup"), approver, *replies
    )
    assert result.text == "3"
    assert [approval.point for approval in approver.approvals] == sink.points[:-1]
    assert [record.get("resolved_by") for record in sink.records] == ["approval"] * 9 + [None]


async def test_reply_denied_at_breakpoint_is_not_released():
    result, sink = await run_with_breakpoints(
        create_breakpoints("output"), ScriptedApprover(Denied()), "Secret"
    )
    assert (result.outcome, sink.released_text) == ("blocked", "")


async def test_grant_does_not_resolve_breakpoint():
    approver = ScriptedApprover(*[Approved(remember=Remember())] * 2)
    replies = make_call("math.add", a=1, b=2), make_call("math.add", a=2, b=2), "Done"
    await run_with_breakpoints(create_breakpoints("pre_tool_call"), approver, *replies)
    assert [approval.suggested_conditions for approval in approver.approvals] == [(), ()]


async def test_breakpoints_keep_unbound_point_denied():
    document = copy.deepcopy(Policy.load().document)
    document["bindings"][0]["at"] = ["agent_startup", "pre_tool_call"]
    result, _ = await run_with_breakpoints(
        Breakpoints(), ScriptedApprover(), "Hi", policy=Policy(document)
    )
    assert "no_interceptor" in result.problem


@pytest.mark.parametrize(
    "setting",
    [
        {"mode": "evaluate_only"},
        {"approval": {"resolver": None}},
        {"composition": {"profile": "parallel/unanimous"}},
    ],
)
async def test_breakpoint_is_ignored_when_policy_cannot_pause(setting):
    document = json.loads((PRESET_DIRECTORY / "default.json").read_text())
    document["configuration"] |= setting
    result, _ = await run_with_breakpoints(
        create_breakpoints("input"), ScriptedApprover(), "Hi", policy=Policy(document)
    )
    assert result.text == "Hi"


async def test_diff_masks_text_removed_by_user_edit():
    approver = ScriptedApprover(Approved(edited="PIN withheld"))
    replies = make_call("text.uppercase", input="pin alpha"), "Done"
    _, sink = await run_with_breakpoints(create_breakpoints("post_tool_call"), approver, *replies)
    assert [step.changes for step in sink.get_events(StepRecorded) if step.changes] == [
        [{"path": "$target", "before": "PIN •••", "after": "PIN withheld"}]
    ]


@given(st.text("ab \n=:"), st.text("ab \n=:"), st.sampled_from(["", "[masked:key]", "x\ny"]))
def test_diff_omits_text_removed_by_interceptor(head, tail, mask):
    for wrap in (str, lambda text: {"k": [text]}):
        before = wrap(f"{head}SECRET{tail}")
        after = wrap(head + mask + tail)
        assert "SECRET" not in str(list_changes(before, after, is_user_edit=False, is_final=True))
