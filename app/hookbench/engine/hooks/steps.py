"""One step at an interception point: what is emitted, and how its verdict is recorded."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from agent_hooks import AgentContext, Decision, InterceptionPoint, InterceptionRecord

from hookbench.engine.errors import ApprovalRequiredError, BlockedError
from hookbench.engine.events import StepRecorded
from hookbench.engine.hooks.context import INCREMENTAL
from hookbench.engine.hooks.emission import Emission
from hookbench.engine.hooks.transform_diff import list_changes
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import Json, JsonObject


@dataclass(frozen=True, slots=True)
class StepLocation:
    """The position of a step in the trace. `StepRecorded` describes the fields."""

    subject: str = ""
    action: str = ""
    parent_action: str = ""


@dataclass(frozen=True, slots=True)
class Step[T]:
    context: AgentContext
    parse: Callable[[Json], T]
    """Converts the permitted target to the value that the caller continues with."""
    location: StepLocation = field(default_factory=StepLocation)
    metadata: JsonObject = field(default_factory=dict)
    tool: Tool | None = None
    get_content_fields: Callable[[T], JsonObject] = lambda _: {}
    """Returns the fields of `StepRecorded` that hold the permitted value."""

    def parse_target(self, target: Json) -> T:
        """Raise `BlockedError` if a transform or an edit left `target` with an invalid shape."""
        try:
            return self.parse(target)
        except (TypeError, KeyError, ValueError, AttributeError) as error:
            point = self.context["interception_point"]
            raise BlockedError(f"A transform at {point} produced an invalid target.") from error

    def build_event(self, record: InterceptionRecord, metadata: JsonObject) -> StepRecorded:
        location = self.location
        return StepRecorded(
            record.to_wire(),
            location.subject,
            location.action,
            location.parent_action,
            is_partial=metadata.get("finish") == INCREMENTAL,
            metadata=metadata,
        )

    def build_verdict_event(self, record: InterceptionRecord, emission: Emission) -> StepRecorded:
        """Return the event for a verdict, without content: the verdict may have denied it."""
        metadata = dict(self.metadata)
        if emission.approval:
            metadata["approval"] = emission.approval
        if is_rewritten := _is_rewritten(record, emission):
            metadata["rewritten"] = True
        event = self.build_event(record, metadata)
        is_call = record.interception_point is InterceptionPoint.PRE_TOOL_CALL
        if is_call and metadata.get("approval", {}).get("edited") and not is_rewritten:
            return replace(event, proposed=self.context["target"])
        return event

    def add_content(self, event: StepRecorded, target: Json, value: T) -> StepRecorded:
        """Return `event` with the permitted `value`, and the changes that led to `target`."""
        fields = self.get_content_fields(value)
        if target is not self.context["target"] and not event.is_partial:
            fields["changes"] = list_changes(
                self.context["target"],
                target,
                is_user_edit=event.proposed is not None,
                is_final=self.context["interception_point"] != "post_model_call",
            )
        return replace(event, **fields) if fields else event


def build_blocked_error(record: InterceptionRecord, emission: Emission) -> BlockedError:
    verdict = record.verdict
    if emission.approval and "note" in emission.approval:  # The approval resolver denied it.
        error_type = ApprovalRequiredError if emission.approval["by"] == "nobody" else BlockedError
        return error_type(f"{verdict.message} {emission.approval['note']}".strip())
    point = record.interception_point.value
    detail = f": {verdict.message}" if verdict.message else "."
    return BlockedError(
        f"Blocked by the policy at {point} ({verdict.reason or 'no reason given'}){detail}"
    )


def _is_rewritten(record: InterceptionRecord, emission: Emission) -> bool:
    """Whether an interceptor changed the target, by a transform or in an approval request."""
    return any(verdict.decision is Decision.TRANSFORM for verdict in record.verdicts) or any(
        "target" in (deny.approval or {}) for deny in emission.denies
    )
