"""An approval covers exactly what was shown."""

import asyncio
from dataclasses import dataclass, field, replace

import pytest

from hookbench import Agent, Approved, Denied, Remember, events
from hookbench.engine.tools.environment import Authorization, ToolPreview
from tests.support.builders import make_tool
from tests.support.scripted import EventRecorder, ScriptedModel, make_call


@dataclass
class Trial:
    diff: str = "+staged"
    output: str = ""
    discard_count: int = 0

    def discard(self):
        self.discard_count += 1


@dataclass
class Harness:
    """A write tool whose precondition is the version of its `path`."""

    versions: dict = field(default_factory=lambda: {"a": 1, "b": 1})
    authorizations: list = field(default_factory=list)
    trials: list = field(default_factory=list)
    approvals: list = field(default_factory=list)
    sink: EventRecorder = field(default_factory=EventRecorder)

    async def preview_call(self, args, environment):
        state = f"{args['path']}@{self.versions[args['path']]}"
        return ToolPreview(state, state, options={"network": "Network"}, run_trial=self.run_trial)

    async def run_trial(self):
        self.trials.append(Trial())
        return self.trials[-1]

    async def run_tool(self, args, context):
        self.authorizations.append(context.environment.authorization)

    async def run_turn(self, decide, calls=None):
        async def record_approval(approval):
            self.approvals.append(approval)
            return await decide(approval)

        tool = replace(make_tool(), run=self.run_tool, preview=self.preview_call)
        model = ScriptedModel(calls or make_call("demo.act", path="a"), "ok")
        tools = [tool, make_tool("demo.read", "read")]
        self.agent = Agent(model, tools, approver=record_approval, sink=self.sink)
        return await self.agent.run("Go")


@pytest.fixture
def harness():
    return Harness()


async def test_change_during_request_shows_new_diff(harness):
    async def save_file_and_approve(approval):
        harness.versions["a"] = 2
        return True

    await harness.run_turn(save_file_and_approve)
    assert [approval.diff for approval in harness.approvals] == ["a@1", "a@2"]
    assert "file changed" in harness.approvals[1].error_message
    assert harness.authorizations == [Authorization("a@2")]


@pytest.mark.parametrize(
    ("edited", "expected_diffs"),
    [({"path": "b"}, ["a@1", "b@1"]), ({"path": "a", "content": "mine"}, ["a@1"])],
)
async def test_edit_is_asked_again_only_if_it_targets_other_content(
    harness, edited, expected_diffs
):
    async def approve_edit(approval):
        return Approved(edited)

    result = await harness.run_turn(approve_edit)
    assert [approval.diff for approval in harness.approvals] == expected_diffs
    assert result.calls[0].call.args == edited


async def test_option_applies_to_one_call_and_never_to_its_grant(harness):
    async def approve_with_network(approval):
        return Approved(remember=Remember(), options=["network"])

    await harness.run_turn(approve_with_network, [make_call("demo.act", path=p) for p in "ab"])
    assert [item.options for item in harness.authorizations] == [{"network"}, frozenset()]
    steps = harness.sink.get_events(events.StepRecorded)
    approvals = [step.metadata["approval"] for step in steps if "approval" in step.metadata]
    assert [approval.get("options") for approval in approvals] == [["network"], None]


async def test_unknown_option_fails_turn(harness):
    async def approve_as_root(approval):
        return Approved(options=["root"])

    result = await harness.run_turn(approve_as_root)
    assert ("['root']" in result.problem, harness.authorizations) == (True, [])


@pytest.mark.parametrize("decision", [Approved(apply_trial=True), Approved(), Denied(), "stop"])
async def test_only_last_trial_is_applied_and_each_is_discarded_once(harness, decision):
    async def preview_twice(approval):
        await approval.preview.run_trial()
        await approval.preview.run_trial()
        if decision == "stop":
            harness.agent.stop()
            await asyncio.Event().wait()
        return decision

    await harness.run_turn(preview_twice)
    applied = [item.trial for item in harness.authorizations if item.trial]
    assert [trial is harness.trials[1] for trial in applied] == (
        [True] if decision == Approved(apply_trial=True) else []
    )
    assert [trial.discard_count for trial in harness.trials] == [1, 1]


async def test_queue_counts_only_calls_that_need_approval(harness):
    queued_diffs = []

    async def review_queue(approval):
        queued = await approval.load_queued() if approval.load_queued else []
        queued_diffs.append([item.diff for item in queued])
        return approval.target["path"] == "a"

    calls = [
        make_call("demo.act", path="a"),
        make_call("demo.read"),
        make_call("demo.act", path="b"),
    ]
    result = await harness.run_turn(review_queue, calls)
    assert [(item.position, item.queued_count) for item in harness.approvals] == [(1, 1), (2, 0)]
    assert queued_diffs == [["b@1"], []]
    assert [call.status for call in result.calls] == ["ok", "ok", "blocked"]
