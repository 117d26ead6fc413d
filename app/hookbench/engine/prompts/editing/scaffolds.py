"""The initial content of a new function, for each kind that the editor can create."""

import json
from dataclasses import dataclass

from hookbench.engine.prompts.config import DEFAULT_FORMAT
from hookbench.engine.prompts.single_file import PROMPTY_SUFFIX

_CHAT = """\
<message role="system">You are a helpful assistant.</message>
<message role="user">{{$input}}</message>
"""
_YAML = """\
name: New
description: ""
template_format: semantic-kernel
template: |
  {{$input}}
input_variables:
  - name: input
"""
_PROMPTY = """\
---
name: New
description: ""
inputs:
  input:
    required: true
---
system:
You are a helpful assistant.

user:
{{input}}
"""


@dataclass(frozen=True, slots=True)
class Scaffold:
    prompt: str
    config: str = ""
    suffix: str = ""
    """The file suffix of a single-file function. Empty for a function directory."""


def _build_config(template_format: str) -> str:
    format_entry = {} if template_format == DEFAULT_FORMAT else {"template_format": template_format}
    inputs = [{"name": "input", "description": ""}]
    config = {"schema": 1, "description": "", **format_entry, "input_variables": inputs}
    return json.dumps(config, indent=2) + "\n"


SCAFFOLDS = {
    "Prompt": Scaffold("{{$input}}\n", _build_config(DEFAULT_FORMAT)),
    "Chat prompt": Scaffold(_CHAT, _build_config(DEFAULT_FORMAT)),
    "Handlebars prompt": Scaffold("{{input}}\n", _build_config("handlebars")),
    "YAML file": Scaffold(_YAML, suffix=".yaml"),
    "Prompty file": Scaffold(_PROMPTY, suffix=PROMPTY_SUFFIX),
}
