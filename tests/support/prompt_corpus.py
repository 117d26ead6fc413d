"""Prompt functions and templates in the styles found in Semantic Kernel projects.

These were written for this repository. They cover the same kinds of input as the tests that need
third-party data, so those kinds are tested in every checkout.
"""

import codecs
import json
from pathlib import Path

_CURRENT_CONFIG = json.dumps(
    {
        "schema": 1,
        "description": "Name a sourdough loaf.",
        "execution_settings": {"default": {"max_tokens": 40, "temperature": 0.9, "top_p": 0.0}},
        "input_variables": [{"name": "flour", "description": "The flour.", "default": ""}],
    },
    indent=2,
)
_LEGACY_CONFIG = """{
    "schema": 1,
    "type": "completion",
    "description": "Rewrite a shift note.",
    "completion": {
        "max_tokens": 256,
        "temperature": 0,
        "top_p": 0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "stop_sequences": ["[end]"]
    },
    "input": {"parameters": [{"name": "input", "description": "The note.", "defaultValue": ""}]},
    "default_backends": []
}"""
_MODEL_LIST_CONFIG = """{
\t"description": "Estimate a delivery time.",
\t"models": [
\t\t{"service_id": "default", "max_tokens": 12, "temperature": 0.1},
\t\t{"service_id": "large", "max_tokens": 48, "temperature": 0.4}
\t],
\t"input_parameters": [{"name": "route", "default_value": "north"}]
}"""
_JSON5_CONFIG = """// Tuned by hand.
{
  "description": "Sort a lost item.", /* shown in the planner */
  "execution_settings": {"default": {"max_tokens": "30", "temperature": "0.2",},},
}"""
_SERVICES_CONFIG = """{"execution_settings": {
  "default": {"max_tokens": 64},
  "local": {"extension_data": {"max_tokens": 32, "temperature": 0.7}}
}}"""
_CHAT_PROMPT = """<message role="system">You answer questions about tide tables.</message>
<message role="user">High water at {{$port}}?</message>
"""

VALID_FUNCTIONS = {
    "Bakery/Current": ("A name for a loaf of {{$flour}}:", _CURRENT_CONFIG.encode()),
    "Bakery/WindowsBom": (
        "Flour: {{ $flour }}\r\nName:\r\n",
        codecs.BOM_UTF8 + _CURRENT_CONFIG.replace("\n", "\r\n").encode(),
    ),
    "Bakery/Utf16": ("Pain à la {{$flour}}", _CURRENT_CONFIG.encode("utf-16")),
    "Depot/Legacy": ("[note]\n{{$input}}\n[end]\n", _LEGACY_CONFIG.encode()),
    "Depot/ModelList": ("Hours for the {{$route}} route:", _MODEL_LIST_CONFIG.encode()),
    "Depot/Json5": ("Which shelf is for {{$item}}?", _JSON5_CONFIG.encode()),
    "Harbor/Services": (_CHAT_PROMPT, _SERVICES_CONFIG.encode()),
    "Harbor/NoConfig": ("Describe a {{$knot}} in one line.", None),
    "Harbor/EmptyConfig": ("List three buoy colors.", b""),
    "Harbor/Handlebars": (
        "{{#if gale}}Warn{{else}}Greet{{/if}} the crew of {{ship}}.",
        b'{"template_format": "handlebars", "inputs": [{"name": "gale"}, {"name": "ship"}]}',
    ),
}
"""The template and the bytes of the config, if any, by the function's relative path."""
MALFORMED_FUNCTIONS = {
    "Depot/MissingComma": ("Hi", b'{"description": "a"\n"schema": 1}'),
    "Depot/Truncated": ("Hi", b'{"completion": {"max_tokens": 5}'),
}

TEMPLATE_ARGUMENTS = {"port": "Brest", "cargo": "tea & <b>rice</b>", "block": "{{$port}}"}
TEMPLATE_CASES = [
    ("Depth < 4 & rising", [("user", "Depth < 4 & rising")]),
    ("Berths\n\n\t- one\nDone.", [("user", "Berths\n\n\t- one\nDone.")]),
    ("To {{$port}}, {{ $port }}", [("user", "To Brest, Brest")]),
    ("D:\\logs\\{{$port}}", [("user", "D:\\logs\\Brest")]),
    ("Load {{$cargo}}.", [("user", "Load tea & <b>rice</b>.")]),
    ("Echo {{$block}}", [("user", "Echo {{$port}}")]),
    ("[{{$absent}}]", [("user", "[]")]),
    ("To {{$port, soon", [("user", "To {{$port, soon")]),
    ("a {{ }} b }} c", [("user", "a {{ }} b }} c")]),
    ('{"to": {{{$port}}}}', [("user", '{"to": {Brest}}')]),
    ("{{ '{{' }} and {{ \"}}\" }}", [("user", "{{ and }}")]),
    ("{{ 'o\\'clock' }}", [("user", "o'clock")]),
    (
        '<message role="system">Be brief.</message>\n<message role="user">{{$cargo}}</message>',
        [("system", "Be brief."), ("user", "tea & <b>rice</b>")],
    ),
    (
        "<message role='user'>Fog?</message><message role='assistant'>A &amp; B</message>",
        [("user", "Fog?"), ("assistant", "A & B")],
    ),
    ('<message role="user"><![CDATA[1 < 2]]></message>', [("user", "1 < 2")]),
    ('Rules first.<message role="user">Go</message>', [("system", "Rules first."), ("user", "Go")]),
    ("{{$}}", None),
    ("{{$port $cargo}}", None),
    ("{{$home-port}}", None),
    ("{{harbor.tide.now}}", None),
    ("{{harbor.unknown}}", None),
    ('<message role="captain">Go</message>', None),
]
"""Each template with its (role, content) pairs for `TEMPLATE_ARGUMENTS`, or None if it fails."""


def write_corpus(root: Path) -> Path:
    """Write the valid and the malformed functions below `root`, and return `root`."""
    for relative_path, (template, config) in (VALID_FUNCTIONS | MALFORMED_FUNCTIONS).items():
        directory = root / relative_path
        directory.mkdir(parents=True)
        (directory / "skprompt.txt").write_bytes(template.encode())
        if config is not None:
            (directory / "config.json").write_bytes(config)
    return root
