"""The kinds of model server. Differences between providers of one protocol are data here."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Literal

_PENALTY_FIELDS = ("presence_penalty", "frequency_penalty")
_PORTABLE_ID_PATTERN = r"[A-Za-z0-9_-]{1,64}"


@dataclass(frozen=True, slots=True)
class Provider:
    kind: str
    title: str
    protocol: Literal["chat", "llamacpp", "ollama", "responses", "anthropic"] = "chat"
    base_url: str = ""
    key_variable: str = ""
    """The environment variable with the API key. It applies only to `base_url`."""
    suggested_model: str = ""
    is_hosted: bool = False
    """Whether it is a service, whose models are fixed and need no control-token escaping."""

    key_header: str = "Authorization"
    key_check_path: str = ""
    """A path that requires the API key, for servers whose model list does not."""
    field_names: Mapping[str, str | None] = field(default_factory=dict)
    """The provider's names for request fields, or `None` for unsupported fields."""
    call_id_pattern: str = r"\S{1,40}"
    """A regular expression for the tool call IDs that it accepts."""
    foreign_reply_fields: Mapping[str, object] = field(default_factory=dict)
    """Fields that it requires on an assistant message from another model."""
    foreign_call_fields: Mapping[str, object] = field(default_factory=dict)
    """Fields that it requires on a tool call from another model."""
    transient_statuses: Container[int] = (408, 429, *range(500, 600))
    """The HTTP statuses that are retried."""
    model_details_path: str = ""
    """A path with more model metadata than `/models`."""
    context_window_keys: tuple[str, ...] = ("max_model_len", "context_window", "context_length")
    supports_json_schema: bool = False
    """Whether it can constrain a reply to any JSON Schema."""


_PROVIDER_LIST = (
    Provider(
        "ollama",
        "Ollama",
        "ollama",
        "http://127.0.0.1:11434",
        field_names={"max_tokens": "num_predict", "tool_choice": None},
        transient_statuses=(429, 503),  # It returns 500 for invalid requests.
    ),
    Provider(
        "lmstudio",
        "LM Studio",
        base_url="http://127.0.0.1:1234/v1",
        model_details_path="/api/v0/models",
        context_window_keys=("loaded_context_length",),
        supports_json_schema=True,
    ),
    Provider(
        "llamacpp",
        "llama.cpp",
        "llamacpp",
        "http://127.0.0.1:8080/v1",
        key_check_path="/props",
        transient_statuses=(503,),
    ),
    Provider("vllm", "vLLM", base_url="http://127.0.0.1:8000/v1", supports_json_schema=True),
    Provider("compatible", "Any Chat Completions server", "llamacpp"),
    Provider(
        "anthropic",
        "Anthropic",
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "claude-sonnet-5-6",
        is_hosted=True,
        key_header="x-api-key",
        field_names={"stop": "stop_sequences"}
        | dict.fromkeys(("temperature", "top_p", "top_k", "seed", *_PENALTY_FIELDS)),
        call_id_pattern=_PORTABLE_ID_PATTERN,
    ),
    Provider(
        "openai",
        "OpenAI",
        "responses",
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "gpt-6.2-sol",
        is_hosted=True,
        field_names={"max_tokens": "max_output_tokens"}
        | dict.fromkeys(("stop", "top_k", "seed", *_PENALTY_FIELDS)),
        call_id_pattern=_PORTABLE_ID_PATTERN,
    ),
    Provider(
        "gemini",
        "Google Gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variable="GEMINI_API_KEY",
        suggested_model="gemini-flash-latest",
        is_hosted=True,
        field_names={"top_k": None},
        context_window_keys=(),
        foreign_call_fields={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
    ),
    Provider(
        "mistral",
        "Mistral",
        base_url="https://api.mistral.ai/v1",
        key_variable="MISTRAL_API_KEY",
        suggested_model="mistral-medium-latest",
        is_hosted=True,
        field_names={"seed": "random_seed", "stream_options": None},
        call_id_pattern=r"[A-Za-z0-9]{9}",
        context_window_keys=("max_context_length",),
    ),
    Provider(
        "deepseek",
        "DeepSeek",
        base_url="https://api.deepseek.com",
        key_variable="DEEPSEEK_API_KEY",
        suggested_model="deepseek-flash",
        is_hosted=True,
        foreign_reply_fields={"reasoning_content": ""},
    ),
    Provider(
        "groq",
        "Groq",
        base_url="https://api.groq.com/openai/v1",
        key_variable="GROQ_API_KEY",
        suggested_model="openai/gpt-oss-120b",
        is_hosted=True,
        field_names={"top_k": None},
    ),
    Provider(
        "openrouter",
        "OpenRouter",
        base_url="https://openrouter.ai/api/v1",
        key_variable="OPENROUTER_API_KEY",
        suggested_model="openrouter/auto",
        is_hosted=True,
        key_check_path="/v1/key",
    ),
    Provider(
        "azure",
        "Azure OpenAI",
        is_hosted=True,
        key_header="api-key",
        field_names={"max_tokens": "max_completion_tokens", "top_k": None},
        context_window_keys=(),
    ),
)

PROVIDERS = {provider.kind: provider for provider in _PROVIDER_LIST}
