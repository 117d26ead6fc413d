"""Read-only views of the parts of a step entry: its hook record and the host's metadata."""

from dataclasses import dataclass
from typing import Literal, cast

from agent_hooks import InterceptionRecord

from hookbench.engine.utils.json_values import JsonObject

type Decision = Literal["allow", "deny", "transform"]


@dataclass(frozen=True, slots=True)
class BindingVerdict:
    """The verdict of one binding, before composition."""

    index: int
    name: str
    decision: Decision
    reason: str


@dataclass(frozen=True, slots=True)
class RecordedApproval:
    """How an approval request was resolved."""

    resolved_by: str
    """`user`, `grant`, `earlier_refusal`, `nobody`, `policy` or `bounds`."""
    is_edited: bool
    grant_id: str
    note: str
    options: tuple[str, ...]
    """The ids of the extra permissions that the user gave to the call."""
    is_previewed: bool
    """Whether the changes of a preview run were applied instead of running the call again."""


@dataclass(frozen=True, slots=True)
class RecordedVerdict:
    """The composed verdict of a step."""

    data: JsonObject

    @property
    def decision(self) -> Decision:
        return cast("Decision", self.data["decision"])

    @property
    def reason(self) -> str:
        return cast("str", self.data.get("reason", ""))

    @property
    def message(self) -> str:
        return cast("str", self.data.get("message", ""))

    @property
    def warnings(self) -> list[str]:
        """The message of each warning, or its reason if it has no message."""
        warnings = self.data.get("warnings", ())
        return [warning.get("message") or warning.get("reason", "") for warning in warnings]

    @property
    def result_labels(self) -> tuple[str, ...]:
        return tuple(self.data.get("result_labels", ()))

    @property
    def requires_approval(self) -> bool:
        """Whether the verdict is a deny that an approval can lift."""
        return "approval" in self.data


@dataclass(frozen=True, slots=True)
class HookRecord:
    """An AGENT-HOOKS `InterceptionRecord` in its JSON form."""

    data: JsonObject

    @property
    def verdict(self) -> RecordedVerdict:
        return RecordedVerdict(self.data["verdict"])

    @property
    def binding_verdicts(self) -> list[BindingVerdict]:
        return [
            BindingVerdict(
                verdict["index"],
                verdict.get("name", ""),
                verdict["decision"],
                verdict.get("reason", ""),
            )
            for verdict in self.data.get("verdicts", ())
        ]

    @property
    def deciding_index(self) -> int | None:
        """The index of the binding whose verdict won."""
        return cast("int | None", self.data["decided_by"])

    @property
    def mode(self) -> Literal["enforce", "evaluate_only"]:
        return "evaluate_only" if self.data["mode"] == "evaluate_only" else "enforce"

    @property
    def session_id(self) -> str:
        return cast("str", self.data["session_id"])

    @property
    def sequence(self) -> int:
        """The step's index in its session."""
        return cast("int", self.data["sequence"])

    @property
    def composition_profile(self) -> str:
        return cast("str", self.data["composition"]["profile"])

    @property
    def input_identity(self) -> str | None:
        """The hash of the context that the interceptors received."""
        return cast("str | None", self.data["input_identity"])

    @property
    def enforced_identity(self) -> str | None:
        """The hash of the context after transforms."""
        return cast("str | None", self.data["enforced_identity"])

    @property
    def is_resolved_by_approval(self) -> bool:
        return self.data.get("resolved_by") == "approval"

    @property
    def is_fold_truncated(self) -> bool:
        """Whether composition stopped before every binding had run."""
        return bool(self.data.get("fold_truncated"))

    def to_sdk_record(self) -> InterceptionRecord:
        return InterceptionRecord.from_core(self.data)

    def to_json(self) -> JsonObject:
        """Return the record in the form that the SDK's JSON schema requires."""
        # The SDK omits an empty `verdicts`, although its schema requires the key.
        return self.data | {"verdicts": self.data.get("verdicts", [])}


@dataclass(frozen=True, slots=True)
class StepMetadata:
    """What the host recorded about a step. A number is `None` where it was not measured."""

    data: JsonObject

    @property
    def approval(self) -> RecordedApproval | None:
        if not (approval := self.data.get("approval")):
            return None
        return RecordedApproval(
            resolved_by=approval["by"],
            is_edited=bool(approval.get("edited")),
            grant_id=approval.get("grant", ""),
            note=approval.get("note", ""),
            options=tuple(approval.get("options", ())),
            is_previewed=bool(approval.get("previewed")),
        )

    @property
    def is_rewritten(self) -> bool:
        """Whether an interceptor changed the target."""
        return bool(self.data.get("rewritten"))

    @property
    def is_stopped(self) -> bool:
        """Whether the turn was cancelled before the verdict."""
        return bool(self.data.get("stopped"))

    @property
    def side_call(self) -> str:
        """The `side_call` of the step's session."""
        return cast("str", self.data.get("aside", ""))

    @property
    def settings(self) -> JsonObject:
        """At `pre_model_call`, the sampling settings."""
        return cast("JsonObject", self.data.get("settings", {}))

    @property
    def finish_reason(self) -> str:
        return cast("str", self.data.get("finish", ""))

    @property
    def prompt_tokens(self) -> int | None:
        return self.data.get("prompt_tokens")

    @property
    def completion_tokens(self) -> int | None:
        return self.data.get("completion_tokens")

    @property
    def context_tokens(self) -> int | None:
        """The host's estimate of the request's size."""
        return self.data.get("context_tokens")

    @property
    def context_window(self) -> int | None:
        return self.data.get("window")

    @property
    def is_error(self) -> bool:
        """At `post_tool_call`, whether the tool failed."""
        return bool(self.data.get("is_error"))

    @property
    def duration_ms(self) -> float | None:
        """At `post_tool_call`, the tool's run time."""
        return self.data.get("duration_ms")

    @property
    def labels(self) -> tuple[str, ...]:
        """At `post_tool_call`, the labels that the tool gave its result."""
        return tuple(self.data.get("labels", ()))

    @property
    def result_metadata(self) -> JsonObject:
        """At `post_tool_call`, the tool's own `ToolResult.metadata`."""
        return cast("JsonObject", self.data.get("result_metadata", {}))

    @property
    def shutdown_reason(self) -> str:
        return cast("str", self.data.get("reason", ""))
