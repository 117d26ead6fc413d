"""The forms for a policy's general settings, and for each kind of binding."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtWidgets import QWidget

from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.engine.utils.json_values import JsonObject, load_json
from hookbench.ui.policy.fields import FieldBinder
from hookbench.ui.policy.rules_form import RulesForm
from hookbench.ui.widgets.controls import create_combo_box, create_label
from hookbench.ui.widgets.layouts import create_column, create_form, create_frame

_PROFILES = {
    "sequential/run_all": "Sequential; the strictest verdict wins",
    "sequential/first_deny": "Sequential; stop at the first deny",
    "parallel/strictest": "Parallel; the strictest verdict wins",
    "parallel/unanimous": "Parallel; all must allow",
}
_SANDBOX_PATH = "extensions/hookbench/sandbox"
_DENY_OR_ASK = {"deny": "Deny", "approval": "Ask"}
_PROFILE_OPTIONS = {
    "sequential/first_deny": (
        "on_approval",
        "After an approval",
        {"stop": "Skip the later bindings", "resume": "Run the later bindings"},
    ),
    "parallel/strictest": ("on_transform_conflict", "When rewrites conflict", _DENY_OR_ASK),
    "parallel/unanimous": ("on_disagreement", "When they disagree", _DENY_OR_ASK),
}


def create_general_form(policy: FieldBinder, rebuild: Callable[[], object]) -> QWidget:
    def set_profile() -> None:
        policy.set_value("configuration/composition", {"profile": profile.currentData()})
        rebuild()

    current = policy.get_value("configuration/composition/profile", "sequential/first_deny")
    profile = create_combo_box(
        "Composition",
        {key: f"{description} ({key})" for key, description in _PROFILES.items()},
        current,
    )
    profile.currentIndexChanged.connect(set_profile)
    modes = {
        "enforce": "Enforce",
        "evaluate_only": "Evaluate only: record verdicts, enforce nothing",
    }
    fields = create_form(
        ("Mode", policy.create_combo_box("Mode", "configuration/mode", modes)),
        ("Composition", profile),
    )
    if current in _PROFILE_OPTIONS:
        option_key, name, options = _PROFILE_OPTIONS[current]
        fields.addRow(
            create_label(name, "muted"),
            policy.create_combo_box(name, f"configuration/composition/{option_key}", options),
        )
    timeout = policy.create_text_field(
        "Interceptor timeout", "configuration/timeouts/interceptor_ms", "5000", int
    )
    hosts = policy.create_list_field(
        "Private hosts",
        "extensions/hookbench/private_hosts",
        "Optional, e.g. wiki.lan, 10.1.0.0/16",
    )
    fields.addRow(create_label("Interceptor timeout (ms)", "muted"), timeout)
    fields.addRow(create_label("Private hosts for web.fetch", "muted"), hosts)
    sensitive_files = policy.create_checkbox(
        "Ask before reading a secret file or writing a hidden one",
        "extensions/hookbench/ask_sensitive_files",
        True,
    )
    sandbox = create_column(
        policy.create_checkbox("Run commands in a sandbox", f"{_SANDBOX_PATH}/enabled", True),
        policy.create_checkbox("Let every command use the network", f"{_SANDBOX_PATH}/network"),
    )
    readable_paths = policy.create_list_field(
        "Paths that commands can read", f"{_SANDBOX_PATH}/readable_paths", "Optional, e.g. ~/sdk"
    )
    fields.setVerticalSpacing(12)
    fields.addRow(create_label("Files", "muted"), sensitive_files)
    fields.addRow(create_label("Sandbox", "muted"), sandbox)
    fields.addRow(create_label("Paths that commands can read", "muted"), readable_paths)
    return create_frame(create_column(fields, None))


def _create_redaction_form(binding: FieldBinder) -> QWidget:
    kinds = create_column(
        binding.create_checkbox("Secrets: keys, tokens and passwords", "config/secrets", True),
        binding.create_checkbox(
            "Personal data: email, phone, card, IBAN and US social security numbers",
            "config/personal_data",
        ),
    )
    fields = create_form(
        ("Mask", kinds), ("Hook points", binding.create_checkbox_grid("at", POINTS[1:-1], POINTS))
    )
    fields.setVerticalSpacing(16)
    return create_frame(create_column(fields, None))


def _create_budget_form(binding: FieldBinder) -> QWidget:
    limits = (
        ("Model calls", "steps", int),
        ("Tokens", "tokens", int),
        ("Seconds", "seconds", float),
        ("Identical calls", "repeats", int),
    )
    fields = (
        (name, binding.create_text_field(name, f"config/{key}", "No limit", parse))
        for name, key, parse in limits
    )
    return create_frame(create_column(create_form(*fields), None))


def _create_labels_form(binding: FieldBinder) -> QWidget:
    servers = binding.create_list_field(
        "Trusted MCP servers", "config/trusted_servers", "Optional, comma-separated server names"
    )
    return create_frame(create_column(create_form(("Trusted MCP servers", servers)), None))


def _create_python_form(binding: FieldBinder) -> QWidget:
    fields = create_form(
        (
            "Import path",
            binding.create_text_field(
                "Import path", "config/path", "package.module:name or /path/to/file.py:name"
            ),
        ),
        (
            "Arguments",
            binding.create_text_field(
                "Arguments", "config/args", "Optional JSON object of keyword arguments", load_json
            ),
        ),
        ("Hook points", binding.create_checkbox_grid("at", POINTS, POINTS)),
        (
            "",
            binding.create_checkbox(
                "Evaluate partial output while streaming", "config/prefix_safe"
            ),
        ),
    )
    fields.setVerticalSpacing(12)
    return create_frame(create_column(fields, None))


@dataclass(frozen=True, slots=True)
class BindingForm:
    """How the Policy view presents a binding kind. `defaults` initializes a new binding."""

    title: str
    icon_name: str
    description: str
    create_form: Callable[[FieldBinder], QWidget]
    defaults: JsonObject


BINDING_FORMS = {
    "hookbench.rules": BindingForm(
        "Rules",
        "list-bullets",
        "Deny overrides; otherwise the first matching allow or ask rule wins.",
        RulesForm,
        {"config": {"rules": [], "unmatched": "allow"}},
    ),
    "hookbench.redact": BindingForm(
        "Redaction",
        "eye-slash",
        "Masks sensitive values. At post_model_call or output, replies are buffered, not streamed.",
        _create_redaction_form,
        {"at": ["post_tool_call"], "config": {}},
    ),
    "hookbench.budget": BindingForm(
        "Budget",
        "gauge",
        "Per-turn limits, checked before each model call and tool call.",
        _create_budget_form,
        {"at": ["pre_model_call", "pre_tool_call"], "config": {"steps": 100, "repeats": 3}},
    ),
    "hookbench.labels": BindingForm(
        "Labels",
        "tag",
        "Labels content from the web or an MCP server as untrusted. In that chat, earlier "
        "remembered approvals for tools with side effects are suspended.",
        _create_labels_form,
        {"at": ["post_tool_call"], "config": {}},
    ),
    "hookbench.python": BindingForm(
        "Python interceptor",
        "code",
        "Custom code that can read and transform every step. Saving the policy runs this code.",
        _create_python_form,
        {"at": ["pre_tool_call"], "config": {}},
    ),
}
