"""The verdict source of a replay: it compares each step, and returns its recorded verdict."""

from dataclasses import replace

from agent_hooks import ALLOW, InterceptionRecord

from hookbench.engine.hooks.context import Context, get_host_metadata
from hookbench.engine.hooks.emission import Emission
from hookbench.engine.traces.replay.comparer import VerdictComparer
from hookbench.engine.traces.replay.recording import RecordedStep


class RecordedVerdictSource:
    """The recorded verdict decides whether a step proceeds, and the candidate policy its labels."""

    def __init__(self, comparer: VerdictComparer) -> None:
        self.next_step: RecordedStep | None = None
        """The step that the next context rebuilds. Deciding it resets this to None."""
        self.is_approximate = False
        """Whether the turn's labels or counts may differ from the recorded ones."""
        self.label_times: dict[str, str] = {}
        """When each label that is new in this turn was first returned."""
        self._comparer = comparer

    async def decide_step(self, context: Context, emission: Emission) -> InterceptionRecord:
        step, self.next_step = self.next_step, None
        assert step
        record, start_time = step.record, step.record.timestamp or ""
        context |= {"session": {"id": record.session_id}, "sequence": record.sequence}
        context["timestamp"] = record.timestamp
        # A concurrent call's verdict may have been pending when this context was built.
        metadata = get_host_metadata(context)
        known_labels = metadata["source_labels"]
        metadata["source_labels"] = [
            label for label in known_labels if self.label_times.get(label, "") <= start_time
        ]
        labels = await self._comparer.compare_step(step, context, self.is_approximate)
        if labels is None:
            labels = record.verdict.result_labels
            # Repeats are counted by a call's arguments, which are unknown here.
            self.is_approximate |= step.entry.point == "pre_tool_call"
        if not record.proceeds:
            return record
        new_labels = {*labels, *step.entry.metadata.labels}.difference(known_labels)
        self.label_times |= dict.fromkeys(new_labels, step.entry.timestamp)
        return replace(record, verdict=replace(ALLOW, result_labels=tuple(labels)))
