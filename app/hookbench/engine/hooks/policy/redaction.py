"""`hookbench.redact`: masks secrets, and optionally personal data."""

from dataclasses import dataclass
from typing import ClassVar, override

from agent_hooks import ALLOW, AgentContext, Decision, Transform, Verdict

from hookbench.engine.hooks.policy.binding import TEXT_POINTS, BindingConfig, Point, map_content
from hookbench.engine.utils.json_values import as_text
from hookbench.engine.utils.masking import (
    MASK_PATTERN,
    PERSONAL_DATA_DETECTORS,
    SECRET_DETECTORS,
    Masker,
)


class RedactionConfig(BindingConfig):
    kind: ClassVar[str] = "hookbench.redact"

    secrets: bool = True
    personal_data: bool = False

    @override
    def create_interceptor(self, masker: Masker) -> Redactor:
        detectors = (
            *(SECRET_DETECTORS if self.secrets else ()),
            *(PERSONAL_DATA_DETECTORS if self.personal_data else ()),
        )
        return Redactor(Masker(detectors, masker.known_secrets if self.secrets else None))

    @override
    def get_buffering_points(self) -> frozenset[Point]:
        return TEXT_POINTS


@dataclass(frozen=True, slots=True)
class Redactor:
    masker: Masker

    def intercept(self, context: AgentContext, /) -> Verdict:
        if context["interception_point"] in ("agent_startup", "agent_shutdown"):
            return ALLOW
        masked = map_content(context, self.masker.mask_value)
        if masked == context["target"]:
            return ALLOW
        kinds = {mask[:-1].partition(":")[2] for mask in MASK_PATTERN.findall(as_text(masked))}
        message = f"Masked: {', '.join(sorted(kinds))}"
        return Verdict(
            Decision.TRANSFORM, "redacted", message, transform=Transform("$target", masked)
        )
