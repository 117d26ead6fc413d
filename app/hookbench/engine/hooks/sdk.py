"""Every use of the private parts of `agent-hooks-sdk`. Review this module when upgrading it."""

import json
from contextlib import suppress

from agent_hooks import (
    AgentContext,
    HostError,
    InterceptionEmitter,
    InterceptionPoint,
    InterceptionRecord,
    Verdict,
    _core,
    _marshal,
)
from agent_hooks import emitter as emitter_module
from pydantic_core import PydanticSerializationError, to_json

from hookbench.engine.hooks.context import Context


def install_encoder() -> None:
    """Make the emitter encode Hookbench's contexts with pydantic-core.

    The emitter encodes each context three times, which with the standard encoder is a fifth of a
    turn in a long chat, and it has no setting for the encoder. Other users of the SDK in this
    process are unaffected, and the SDK's core still validates and hashes the text.
    """
    setattr(emitter_module, "dumps", _encode_context)  # noqa: B010 (not an export of the module)


def _encode_context(value: object) -> str:
    if isinstance(value, Context):
        with suppress(PydanticSerializationError):  # The SDK's encoder then reports the cause.
            return to_json(value).decode()
    return _marshal.dumps(value)


def build_incomplete_stream_record(
    emitter: InterceptionEmitter, context: AgentContext
) -> InterceptionRecord:
    """Return the deny for text that a broken stream left unchecked (AGENT-HOOKS §12.1).

    The public emitter cannot produce this record.
    """
    declaration = emitter.declaration
    assert declaration
    point = InterceptionPoint.POST_MODEL_CALL
    options = {
        "identity_provider": None,
        "composition": emitter.composition.to_wire(),
        "interceptors_registered": sum(point in binding.at for binding in declaration.bindings),
        "declaration": declaration.version,
    }
    verdict = Verdict.host_error(HostError.STREAMING_UNSUPPORTED).to_wire()
    record = _core.finalize(
        json.dumps(context), json.dumps(verdict), emitter.mode.value, json.dumps(options)
    )
    return InterceptionRecord.from_core(json.loads(record))
