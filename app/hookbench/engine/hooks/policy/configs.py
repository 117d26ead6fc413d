"""The parts of a policy that Hookbench defines: built-in bindings' configs, and its extension."""

from collections.abc import Mapping

from pydantic import ValidationError

from hookbench.engine.hooks.context import NAMESPACE
from hookbench.engine.hooks.policy.binding import BindingConfig
from hookbench.engine.hooks.policy.budgets import BudgetConfig
from hookbench.engine.hooks.policy.labels import LabelsConfig
from hookbench.engine.hooks.policy.python import PythonConfig
from hookbench.engine.hooks.policy.redaction import RedactionConfig
from hookbench.engine.hooks.policy.rules import RulesConfig
from hookbench.engine.tools.command_runner import SandboxSettings
from hookbench.engine.utils.json_values import Json, JsonObject
from hookbench.engine.utils.validation import StrictModel, format_validation_error

BINDING_KINDS: Mapping[str, type[BindingConfig]] = frozendict(
    (config_type.kind, config_type)
    for config_type in (RulesConfig, RedactionConfig, BudgetConfig, LabelsConfig, PythonConfig)
)


class PolicyExtension(StrictModel):
    """`extensions.hookbench` in a policy."""

    description: str = ""
    private_hosts: list[str] = []
    """Private host names, addresses or networks that `web.fetch` may access."""
    sandbox: SandboxSettings = SandboxSettings()
    ask_sensitive_files: bool = True
    """Whether secret reads and hidden writes need approval unless an allow rule names the path."""


def is_code_binding(binding: JsonObject) -> bool:
    """Return whether the binding's verdicts come from code, and not from its config."""
    return binding["kind"] == PythonConfig.kind or binding["kind"] not in BINDING_KINDS


def parse_binding_configs(document: Json) -> dict[str, BindingConfig]:
    """Return the built-in configs by binding id. Raise `ValueError` with an exact JSON pointer."""
    configs = {}
    bindings = document.get("bindings") if isinstance(document, dict) else None
    for index, binding in enumerate(bindings if isinstance(bindings, list) else ()):
        match binding:
            case {"id": str(name), "kind": str(kind)} if kind in BINDING_KINDS:
                pointer = f"/bindings/{index}/config"
                configs[name] = _parse_model(
                    BINDING_KINDS[kind], binding.get("config", {}), pointer
                )
    return configs


def parse_extension(document: Json) -> PolicyExtension:
    """Raise `ValueError` with a JSON pointer."""
    match document:
        case {"extensions": dict(extensions)}:
            pointer = f"/extensions/{NAMESPACE}"
            return _parse_model(PolicyExtension, extensions.get(NAMESPACE, {}), pointer)
    return PolicyExtension()


def _parse_model[T: StrictModel](model_type: type[T], value: Json, pointer: str) -> T:
    try:
        return model_type.model_validate(value)
    except ValidationError as error:
        raise ValueError(format_validation_error(error, pointer)) from error
