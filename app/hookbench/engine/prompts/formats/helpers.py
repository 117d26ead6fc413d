"""The helpers that Semantic Kernel provides in both Handlebars and Jinja2 templates."""

import re
from collections.abc import Callable
from typing import Any

from hookbench.engine.prompts.formats.taint import parse_collection, prepare_output, wrap_markup
from hookbench.engine.utils.json_values import Json, as_text

type Helpers = dict[str, Callable[..., Any]]


def format_message_element(role: str, content: str) -> str:
    start_tag = wrap_markup('<message role="') + role + wrap_markup('">')
    return start_tag + content + wrap_markup("</message>")


def format_message(raw_message: Json) -> str:
    message = parse_collection(raw_message)
    if not (isinstance(message, dict) and {"role", "content"} <= message.keys()):
        raise ValueError('a message must be an object with "role" and "content"')
    role = as_text(prepare_output(message["role"]))
    return format_message_element(role, as_text(prepare_output(message["content"])))


def format_messages(history: Json = None) -> str:
    if not isinstance(history := parse_collection(history) or [], list):
        raise ValueError("a chat history must be a JSON list of messages")
    return "".join(map(format_message, history))


def _to_camel_case(text: str) -> str:
    return "".join(map(str.capitalize, text.split("_")))


def _to_snake_case(text: str) -> str:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|-", "_", text).lower()


def add_camel_case_aliases(helpers: Helpers) -> Helpers:
    return helpers | {name[0] + _to_camel_case(name)[1:]: run for name, run in helpers.items()}


COMMON_HELPERS: Helpers = add_camel_case_aliases(
    {
        "array": lambda *items: list(items),
        "camel_case": _to_camel_case,
        "snake_case": _to_snake_case,
        "double_open": lambda: "{{",
        "double_close": lambda: "}}",
        "messages": format_messages,
    }
)
