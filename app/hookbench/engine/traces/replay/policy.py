"""A policy that is safe to replay: it loads no code, asks no approver and reads no file."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

from agent_hooks import (
    ALLOW,
    AgentContext,
    ApprovalOutcome,
    ApprovalRequest,
    ApprovalResolution,
    InterceptionEmitter,
    InterceptionRecord,
)

from hookbench.engine.hooks.context import NAMESPACE, Context
from hookbench.engine.hooks.emission import Emission
from hookbench.engine.hooks.policy import RESOLVER_NAME, Policy
from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.engine.hooks.policy.budgets import BudgetConfig
from hookbench.engine.hooks.policy.labels import LabelsConfig
from hookbench.engine.hooks.policy.paths import UNRESOLVED_PATHS
from hookbench.engine.hooks.policy.python import PythonConfig
from hookbench.engine.hooks.policy.redaction import RedactionConfig
from hookbench.engine.hooks.policy.rules import RulesConfig
from hookbench.engine.utils.json_values import Json, JsonObject, as_text
from hookbench.engine.utils.masking import MASK_PATTERN

RUNS_CODE = "A Python interceptor is bound at this point."
TIME_BUDGET = "A time budget applies at this point."
MASKED_CONFIG = "A binding at this point had a secret in its config, which was masked."
_PURE_KINDS = tuple(
    kind.kind for kind in (RulesConfig, RedactionConfig, BudgetConfig, LabelsConfig)
)
_ALLOW_ALL_BINDING = {"kind": RulesConfig.kind, "config": {"unmatched": "allow"}}


@dataclass(frozen=True, slots=True)
class ReplayVerdict:
    record: InterceptionRecord
    context: AgentContext
    """After any transform."""
    has_path_condition: bool
    """A rule tested a path, so a symbolic link could have changed the verdict."""


class ReplayPolicy:
    def __init__(self, document: Json, *, is_recorded: bool) -> None:
        """Only a recorded policy may name binding kinds and resolvers of another host."""
        self.disabled_bindings: dict[str, str] = {}
        """By id, why a binding was replaced with one that allows everything."""
        self._is_recorded = is_recorded
        self._omission_reasons: dict[str, str] = {}
        self._document = deepcopy(document)
        match self._document:
            case {"bindings": list(bindings)}:
                self._document.pop("surface", None)
                self._sanitize_configuration(self._document.setdefault("configuration", {}))
                for binding in bindings:
                    self._sanitize_binding(binding)

    @cached_property
    def policy(self) -> Policy:
        """Raises `PolicyError`."""
        return Policy(self._document)

    @cached_property
    def without_file_guard(self) -> ReplayPolicy:
        """This policy as release 0.1.0 applied it, with no approval for sensitive files."""
        document = deepcopy(self.policy.document)
        extension = document.setdefault("extensions", {}).setdefault(NAMESPACE, {})
        extension["ask_sensitive_files"] = False
        return ReplayPolicy(document, is_recorded=self._is_recorded)

    def get_omission_reason(self, point: str) -> str:
        """Return why a verdict at `point` omits part of the policy, or ""."""
        return self._omission_reasons.get(point, "")

    async def evaluate_context(self, context: Context) -> ReplayVerdict:
        """Evaluate a copy of `context`. Every approval is granted, so that all bindings run."""
        copy = type(context)(deepcopy(context))  # A plain dict is slow for the emitter to copy.
        copy["budgets"] = copy["budgets"] | {"elapsed_seconds": 0}
        paths: list[str] = []
        token = UNRESOLVED_PATHS.set(paths)
        try:
            record = await Emission(resolve=_approve_request).emit(self._emitter, copy)
        finally:
            UNRESOLVED_PATHS.reset(token)
        return ReplayVerdict(record, copy, bool(paths))

    @cached_property
    def _emitter(self) -> InterceptionEmitter:
        return self.policy.create_emitter()

    def _sanitize_configuration(self, configuration: Json) -> None:
        match configuration:
            case {"approval": {"resolver": str()}} if self._is_recorded:
                configuration["approval"] = {"resolver": RESOLVER_NAME}
        if isinstance(configuration, dict):
            configuration["identity_provider"] = None  # These records' hashes are unused.

    def _sanitize_binding(self, binding: Json) -> None:
        match binding:
            case {"id": str(name), "kind": str(kind)} if reason := self._get_disable_reason(
                kind, binding
            ):
                self.disabled_bindings[name] = reason
                binding.update(_ALLOW_ALL_BINDING)
                at = binding["at"] if isinstance(binding.get("at"), list) else POINTS
                self._omission_reasons |= {point: reason for point in POINTS if point in at}
            case {"kind": BudgetConfig.kind, "config": {"seconds": int() | float()}}:
                self._omission_reasons = (
                    dict.fromkeys(BudgetConfig().get_required_points(), TIME_BUDGET)
                    | self._omission_reasons
                )

    def _get_disable_reason(self, kind: str, binding: JsonObject) -> str:
        if kind == PythonConfig.kind or (self._is_recorded and kind not in _PURE_KINDS):
            return RUNS_CODE
        return MASKED_CONFIG if self._is_recorded and MASK_PATTERN.search(as_text(binding)) else ""


async def _approve_request(request: ApprovalRequest, _: Emission) -> ApprovalResolution:
    return ApprovalResolution(ApprovalOutcome.APPROVE, request.context_identity, ALLOW)
