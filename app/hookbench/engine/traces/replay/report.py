"""The result of a replay."""

from dataclasses import asdict, dataclass, field
from typing import override

from hookbench.engine.utils.json_values import JsonObject


@dataclass(frozen=True, slots=True)
class PolicyDecision:
    """A policy's decision on a step, before any approval."""

    decision: str
    """`allow`, `warn`, `transform`, `ask` or `deny`, or under evaluate-only `would deny`."""
    reason: str = ""

    @override
    def __str__(self) -> str:
        return f"{self.decision} ({self.reason})" if self.reason else self.decision


@dataclass(frozen=True, slots=True)
class ReplayedStep:
    seq: int
    """The sequence number of the step's journal entry."""
    turn: int
    point: str
    subject: str

    @property
    def location(self) -> str:
        turn = f"Turn {self.turn}, entry" if self.turn else "Entry"
        return f"{turn} {self.seq}, {self.point} {self.subject}".rstrip()


@dataclass(frozen=True, slots=True)
class VerdictChange(ReplayedStep):
    before: PolicyDecision
    after: PolicyDecision
    diverges: str
    """Why later steps might differ from the recording, or "" if they would not."""

    @override
    def __str__(self) -> str:
        return " ".join(f"{self.location}: {self.before} becomes {self.after}".split())


@dataclass(frozen=True, slots=True)
class SkippedStep(ReplayedStep):
    reason: str


@dataclass(slots=True)
class ReplayReport:
    steps: int = 0
    changed: list[VerdictChange] = field(default_factory=list)
    unreplayable: list[SkippedStep] = field(default_factory=list)

    @property
    def diverged(self) -> VerdictChange | None:
        """The first change after which the run might differ. Later steps replay as recorded."""
        return next((change for change in self.changed if change.diverges), None)

    def to_json(self) -> JsonObject:
        """Return the output of `trace replay --json`, whose keys are released."""
        report: JsonObject = asdict(self) | {"diverged": self.diverged and asdict(self.diverged)}
        for step in report["unreplayable"]:
            step["why"] = step.pop("reason")
        return report
