"""Policies: AGENT-HOOKS host declarations, the built-in binding kinds and the presets."""

import copy
import json
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from agent_hooks import (
    BindingContext,
    CompositionProfile,
    DeclarationError,
    EnforcementMode,
    HostRegistry,
    HostSurface,
    InterceptionEmitter,
    Interceptor,
    ResolvedBinding,
)

from hookbench.engine.errors import FileError, PolicyError, UsageError
from hookbench.engine.home import RESOURCES
from hookbench.engine.hooks.emission import CurrentBreakpoints, CurrentResolver, VerdictObserver
from hookbench.engine.hooks.policy.binding import (
    POINTS,
    TEXT_POINTS,
    TOOL_POINTS,
    Point,
    generate_unique_id,
)
from hookbench.engine.hooks.policy.configs import (
    BINDING_KINDS,
    is_code_binding,
    parse_binding_configs,
    parse_extension,
)
from hookbench.engine.hooks.policy.python import PythonConfig, ThreadedInterceptor, is_interceptor
from hookbench.engine.hooks.policy.redaction import RedactionConfig
from hookbench.engine.hooks.policy.rules import RulesConfig
from hookbench.engine.hooks.policy.sensitive_files import SensitiveFileGuard
from hookbench.engine.utils.files import parse_json, read_text
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, JsonObject, is_value_too_deep
from hookbench.engine.utils.masking import Masker

PRESET_DIRECTORY = RESOURCES / "policies"
DEFAULT_POLICY_PATH = PRESET_DIRECTORY / "default.json"
RESOLVER_NAME = "hookbench"
RUN_ALL_PROFILE = "sequential/run_all"
BUFFERED_SURFACE = HostSurface.from_capabilities(
    (
        *("model_calls", "tool_calls", "parallel_tool_calls", "streaming", "multi_turn"),
        *("int64_json", "bigint_json", "host_declaration"),
    )
)
STREAMING_SURFACE = BUFFERED_SURFACE.with_capabilities(["incremental_output"]).with_exposure_bound(
    "none: text is released only after a verdict that covers it"
)

_SUPPLIED_KIND = "hookbench.supplied"
_BREAKPOINTS_KIND = "hookbench.breakpoints"
_ERROR_PREFIX = "Invalid policy:"


class Policy:
    """A validated host declaration. Constructing one imports its Python interceptors."""

    def __init__(
        self,
        document: Json,
        *,
        path: Path | None = None,
        masker: Masker | None = None,
        supplied: Mapping[str, Any] | None = None,
        registry: HostRegistry | None = None,
        prefix_safe_kinds: Collection[str] = (),
    ) -> None:
        """Validate `document`, and raise `PolicyError` if it is invalid.

        Args:
            document: The host declaration.
            path: The file that `document` was read from. Errors name it; tools cannot write it.
            masker: The source of known secrets for `hookbench.redact` bindings.
            supplied: In-process interceptors by binding id. See `with_interceptor`.
            registry: Custom binding kinds, resolvers and identity providers. A registry
                cannot be shared between policies.
            prefix_safe_kinds: Custom kinds that can evaluate partial output. Any other custom
                kind that is bound at `post_model_call` or `output` buffers replies.
        """
        if path is None and isinstance(document, str | os.PathLike):
            raise PolicyError(
                f"document must be a dict, got {reprlib.repr(document)}. "
                "Use Policy.load() for a preset name or a path."
            )
        self.document: JsonObject = document
        self.path = path
        if is_value_too_deep(document):
            raise self._build_error(f"/: is nested more than {MAX_JSON_DEPTH} levels deep")
        self._masker = masker or Masker()
        self._supplied = dict(supplied or {})
        self._prefix_safe_kinds = prefix_safe_kinds
        try:
            self._configs = parse_binding_configs(document)
            self.extension = parse_extension(document)
        except ValueError as error:
            raise self._build_error(str(error)) from error
        self._has_custom_registry = registry is not None
        self._registry = registry or HostRegistry(surface_for(document))
        self._registry.approval_resolver(RESOLVER_NAME, CurrentResolver())
        for kind in (*BINDING_KINDS, _SUPPLIED_KIND):
            self._registry.kind(kind, self._create_interceptor)
        self._registry.kind(
            _BREAKPOINTS_KIND, lambda *_: VerdictObserver(_BREAKPOINTS_KIND, CurrentBreakpoints())
        )
        declaration = self.create_emitter().declaration
        assert declaration
        self._declaration = declaration
        self._validate_points()

    @classmethod
    def load(cls, path: str | os.PathLike[str] = "default", masker: Masker | None = None) -> Self:
        """Load a preset by name, such as `"strict"`, or a policy file by path.

        A `str` that is a preset name always selects the preset, so that a file in the working
        directory cannot shadow it. Raises `PolicyError` if the file is missing or invalid.
        """
        file_path = _resolve_policy_path(path)
        return cls(read_policy_document(file_path), path=file_path, masker=masker)

    def with_interceptor(
        self, name: str, interceptor: Any, at: Iterable[Point] = POINTS, prefix_safe: bool = False
    ) -> Policy:
        """Return a copy that also binds `interceptor`, with the id `name`, at the points `at`.

        `interceptor` is a function of the context, or an object with an `intercept` method.
        Set `prefix_safe` if it can evaluate partial output, so that replies still stream.
        """
        if not is_interceptor(interceptor):
            raise UsageError(
                "interceptor must be callable or have an intercept method, "
                f"got {reprlib.repr(interceptor)}."
            )
        points = [at] if isinstance(at, str) else list(at)
        config = {"prefix_safe": prefix_safe}
        binding = {"id": name, "kind": _SUPPLIED_KIND, "at": points, "config": config}
        bindings = [*self.document["bindings"], binding]
        return self._copy_with_bindings(bindings, self._supplied | {name: interceptor})

    def allow_tools(self, *names: str) -> Policy:
        """Return a copy whose rules allow calls to the tools `names` without approval.

        Each name may be a glob, such as `"shop.*"`. Deny rules, budgets and interceptors still
        apply.
        """
        # A rule with no tool names would match every tool.
        if not names or not all(isinstance(name, str) and name for name in names):
            raise UsageError(f"names must be one or more tool names, got {reprlib.repr(names)}.")
        bindings = copy.deepcopy(self.document["bindings"])
        for binding in bindings:
            points = binding.get("at") or POINTS
            if binding["kind"] == RulesConfig.kind and "pre_tool_call" in points:
                rules = binding.setdefault("config", {}).setdefault("rules", [])
                rule_id = generate_unique_id("allow-tools", [rule["id"] for rule in rules])
                rules.insert(0, {"id": rule_id, "action": "allow", "tool": list(names)})
        return self._copy_with_bindings(bindings, self._supplied)

    def create_emitter(self, breakpoints: bool = False) -> InterceptionEmitter:
        """Create an emitter with new interceptor instances, for one session.

        With `breakpoints`, add a binding for the session's breakpoints if the policy can pause.
        """
        if breakpoints and self.can_pause:
            # A point that the policy leaves unbound must stay denied.
            excluded = {*self.unbound_points, "agent_shutdown"}
            points = [point for point in POINTS if point not in excluded]
            if points:
                binding = {"id": "hookbench-breakpoints", "kind": _BREAKPOINTS_KIND, "at": points}
                bindings = [*self.document["bindings"], binding]
                return self._build_emitter(self.document | {"bindings": bindings})
        return self._build_emitter(self.document)

    def create_dry_run_emitter(
        self, bindings: list[JsonObject] | None = None
    ) -> InterceptionEmitter:
        """Create an emitter that runs all `bindings`, by default the policy's, and never asks."""
        document: JsonObject = copy.deepcopy(
            self.document | ({"bindings": bindings} if bindings else {})
        )
        document.pop("surface", None)
        document.setdefault("configuration", {}).update(
            composition={"profile": RUN_ALL_PROFILE}, approval={"resolver": None}
        )
        return self._build_emitter(document)

    def get_code_bindings(self) -> list[JsonObject]:
        """Return the bindings that run code at a tool point, with `at` reduced to those points."""
        return [
            binding | {"at": points}
            for binding in self.document["bindings"]
            if is_code_binding(binding)
            if (points := sorted(TOOL_POINTS.intersection(binding.get("at") or POINTS)))
        ]

    def get_binding_configs[T](self, config_type: type[T], point: Point | None = None) -> list[T]:
        """Return the configs of one built-in kind in order: all, or those bound at `point`."""
        return [
            config
            for binding in self.document["bindings"]
            if isinstance(config := self._configs.get(binding["id"]), config_type)
            and (point is None or point in (binding.get("at") or POINTS))
        ]

    @cached_property
    def result_masker(self) -> Masker | None:
        """Masks what the redaction bindings mask in a tool's result."""
        configs = self.get_binding_configs(RedactionConfig, "post_tool_call")
        secrets = any(config.secrets for config in configs)
        personal_data = any(config.personal_data for config in configs)
        if not (self.is_enforcing and (secrets or personal_data)):
            return None
        merged = RedactionConfig(secrets=secrets, personal_data=personal_data)
        return merged.create_interceptor(self._masker).masker

    @property
    def asks_about_sensitive_files(self) -> bool:
        return self.extension.ask_sensitive_files and bool(
            self.get_binding_configs(RulesConfig, "pre_tool_call")
        )

    @property
    def is_enforcing(self) -> bool:
        return self._declaration.mode is EnforcementMode.ENFORCE

    @property
    def can_pause(self) -> bool:
        """Whether liftable denies reach the approver, which breakpoints require."""
        configuration = self._declaration.configuration
        return bool(
            self.is_enforcing
            and configuration["composition"].get("on_disagreement", "approval") == "approval"
            and configuration["approval"]["resolver"] == RESOLVER_NAME
        )

    @property
    def profile(self) -> CompositionProfile:
        return self._declaration.composition.profile

    @property
    def can_override_hard_deny(self) -> bool:
        """Whether the policy names a profile under which an approval skips or lifts a hard deny."""
        match self.document.get("configuration", {}).get("composition"):
            case {"profile": "sequential/first_deny", **options}:
                return options.get("on_approval") != "resume"
            case {"profile": "parallel/unanimous", "on_disagreement": "approval"}:
                return True
        return False

    @cached_property
    def buffering_points(self) -> frozenset[Point]:
        """The points at which the verdict on a full reply may differ from that on a prefix."""
        if not self.is_enforcing:
            return frozenset()
        points = {*self._get_buffering_points(binding) for binding in self._declaration.bindings}
        return frozenset(points | TEXT_POINTS.intersection(self.unbound_points))

    @cached_property
    def is_builtin(self) -> bool:
        """Whether only built-in interceptors receive contexts."""
        configs = [self._configs.get(binding.id) for binding in self._declaration.bindings]
        return not self._has_custom_registry and all(
            config and not isinstance(config, PythonConfig) for config in configs
        )

    @cached_property
    def buffers_output(self) -> bool:
        return bool(self._declaration.surface["buffered_output"] or self.buffering_points)

    @property
    def unbound_points(self) -> list[Point]:
        """The points with no binding, at which the contract denies every step."""
        bound = {*_get_bound_points(binding) for binding in self._declaration.bindings}
        return [point for point in POINTS if point not in bound]

    def get_protected_paths(self) -> list[Path]:
        """Return the policy file and interceptor sources, which tools must not modify."""
        paths = [self.path] if self.path else []
        for config in self._configs.values():
            if isinstance(config, PythonConfig):
                paths += config.get_source_paths()
        return paths

    def _get_buffering_points(self, binding: ResolvedBinding) -> set[Point]:
        if config := self._configs.get(binding.id):
            return _get_bound_points(binding) & config.get_buffering_points()
        is_prefix_safe = binding.kind in self._prefix_safe_kinds or (
            binding.kind == _SUPPLIED_KIND and binding.config.get("prefix_safe")
        )
        return set() if is_prefix_safe else _get_bound_points(binding) & TEXT_POINTS

    def _copy_with_bindings(
        self, bindings: list[JsonObject], supplied: Mapping[str, Any]
    ) -> Policy:
        if self._has_custom_registry:
            raise PolicyError(
                "A policy with a custom registry cannot be extended, because a registry serves "
                "one policy. Add the binding or rule to its document instead."
            )
        document = self.document | {"bindings": bindings}
        return Policy(document, path=self.path, masker=self._masker, supplied=supplied)

    def _validate_points(self) -> None:
        for index, binding in enumerate(self._declaration.bindings):
            config = self._configs.get(binding.id)
            if config and (missing := config.get_required_points() - _get_bound_points(binding)):
                raise self._build_error(
                    f"/bindings/{index}/at: must include {', '.join(sorted(missing))}, "
                    f"which the config of binding {binding.id!r} requires"
                )

    def _create_interceptor(self, _: Json, binding: BindingContext) -> Interceptor:
        if binding.kind == _SUPPLIED_KIND:
            return VerdictObserver(binding.id, ThreadedInterceptor(self._supplied[binding.id]))  # type: ignore[arg-type]
        config = self._configs[binding.id]
        rules_configs = self.get_binding_configs(RulesConfig, "pre_tool_call")
        if self.asks_about_sensitive_files and config is rules_configs[0]:
            rules = (rule for each in rules_configs for rule in each.rules)
            allow_rules = [rule for rule in rules if rule.action == "allow"]
            return VerdictObserver(binding.id, SensitiveFileGuard(rules_configs[0], allow_rules))
        return VerdictObserver(binding.id, config.create_interceptor(self._masker))

    def _build_emitter(self, document: Json) -> InterceptionEmitter:
        try:
            return InterceptionEmitter.from_declaration_value(document, self._registry)
        except DeclarationError as error:
            details = (f"{finding.pointer or '/'}: {finding.detail}" for finding in error.findings)
            raise self._build_error("; ".join(details)) from error

    def _build_error(self, detail: str) -> PolicyError:
        location = f"{self.path}: " if self.path else ""
        return PolicyError(f"{_ERROR_PREFIX} {location}{detail}")


def surface_for(document: Json) -> HostSurface:
    """Return the host surface for a `HostRegistry` that serves `document`.

    A declared `surface` buffers output by default, so it must not inherit streaming.
    """
    match document:
        case {"surface": dict(surface)} if surface.get("buffered_output", True):
            return BUFFERED_SURFACE
    return STREAMING_SURFACE


def list_presets() -> dict[str, Path]:
    """Return the path of each bundled preset by name, in alphabetical order."""
    return {path.stem: path for path in sorted(PRESET_DIRECTORY.glob("*.json"))}


def _resolve_policy_path(name_or_path: object) -> Path:
    presets = list_presets()
    if isinstance(name_or_path, str) and name_or_path in presets:
        return presets[name_or_path]
    hint = f"The presets are {', '.join(presets)}."
    if not isinstance(name_or_path, str | os.PathLike):
        raise UsageError(
            f"path must be a preset name or a file path, got {reprlib.repr(name_or_path)}. {hint}"
        )
    path = os.fspath(name_or_path)
    if not os.path.lexists(path):
        raise PolicyError(f"{_ERROR_PREFIX} No such file or preset: {path!r}. {hint}")
    return Path(path)


def read_policy_document(path: Path) -> Json:
    """Parse the file at `path` without validating it. Raise `PolicyError` if that fails."""
    try:
        return parse_json(read_text(path).text, path, allow_nan=False)
    except FileError as error:
        raise PolicyError(f"{_ERROR_PREFIX} {error}") from error


def serialize_policy_document(document: Json) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _get_bound_points(binding: ResolvedBinding) -> set[Point]:
    return {point for point in POINTS if point in binding.at}
