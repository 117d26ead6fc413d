import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.prompts.lint.linter import lint_function, lint_saved_function
from hookbench.engine.prompts.loader import load_function, load_library
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.lint_cases import (
    DOTNET_CASES,
    ERROR_CASES,
    PYTHON_CASES,
    VALID_CASES,
    WARNING_CASES,
    make_inputs_config,
    make_user_message,
)


@pytest.fixture
def lint_texts(files):
    """A function that lints two texts, and pairs each diagnostic with the text of its span."""

    def lint_texts(template, config):
        config = config if isinstance(config, str) else json.dumps(config, indent=1)
        load_result = load_function(files, template, config)
        tools = [*PURE_TOOLS, *([load_result.function.as_tool()] if load_result.function else [])]
        texts = {files.prompt: template, files.config: config}
        return [
            (p, get_span_text(p, texts.get(p.path)))
            for p in lint_function(load_result, template, config, tools)
        ]

    return lint_texts


def get_span_text(diagnostic, text):
    if diagnostic.column:
        return text.split("\n")[diagnostic.line - 1][diagnostic.column - 1 :][: diagnostic.length]
    return None


@pytest.mark.parametrize(
    "case", [*ERROR_CASES, *WARNING_CASES, *DOTNET_CASES, *PYTHON_CASES], ids=lambda m: m[3]
)
def test_linter_reports_case_at_its_span(lint_texts, case):
    template, config, span_text, expected_message = case
    ((diagnostic, actual_span_text),) = lint_texts(f"\r\n{template}", config)
    assert expected_message in diagnostic.message
    assert (actual_span_text, diagnostic.severity) == (
        span_text,
        "error" if case in ERROR_CASES else "warning",
    )


@pytest.mark.parametrize(("template", "config"), [*VALID_CASES, ("{{files.read 'notes'}}", {})])
def test_valid_function_has_no_diagnostics(lint_texts, template, config):
    assert lint_texts(template, config) == []


def test_linter_reports_every_invalid_block(lint_texts):
    assert [span_text for _, span_text in lint_texts("{{$a b}}\n{{$c}} {{#d}}", {})] == [
        "{{$a b}}",
        "{{#d}}",
    ]


def test_repeated_key_is_reported_at_invalid_occurrence(lint_texts):
    config = '{"execution_settings": {\n"default": {"top_p": 1},\n"b": {"top_p": 7}}}'
    assert [(p.line, p.column) for p, _ in lint_texts("Hi", config)] == [(3, 8)]


def test_diagnostics_are_truncated_with_a_warning(lint_texts):
    results = lint_texts("".join(f"{{{{$v{n}}}}}" for n in range(5000)), {})
    assert len(results) == 101
    assert "Only the first 100" in results[0][0].message


def test_yaml_locations_are_relative_to_the_file(tmp_path):
    text = "name: F\nschema: 1\ntemplate: |\n  $b {{$a}}\n    {{$b}}\ninput_variables:\n- name: a\n"
    (tmp_path / "f.yaml").write_text(text)
    (load_result,) = load_library(tmp_path / "f.yaml", "Plugin").entries
    locations = [
        (p.line, p.column, get_span_text(p, text)) for p in lint_saved_function(load_result, [])
    ]
    assert locations == [(2, 1, "schema"), (5, 7, "$b")]


@pytest.mark.parametrize(
    ("contents", "expected_message"),
    [
        ({"skprompt.txt": b"Hi"}, "skips a function that has no config.json"),
        ({"skprompt.txt": b"Hi", "config.json": b""}, "rejects an empty file"),
        ({"skprompt.txt": b"Hi", "config.json": codecs.BOM_UTF8 + b"{}"}, "byte order mark"),
        ({"SKPrompt.txt": b"Hi", "config.json": b"{}"}, "only the name skprompt.txt"),
        ({"skprompt.txt": b"\xff"}, "not UTF-8"),
    ],
)
def test_linter_checks_file_names_and_encodings(files, contents, expected_message):
    files.directory.mkdir(parents=True)
    for name, content in contents.items():
        (files.directory / name).write_bytes(content)
    (diagnostic,) = lint_saved_function(load_library(files.directory).entries[0], [])
    assert expected_message in diagnostic.message


FRAGMENTS = [
    *(
        "{{",
        "}}",
        "$a",
        "'",
        " ",
        "\n",
        "=",
        "text.trim",
        "é",
        "<",
        "&",
        "</prompt>",
        "<!--",
        "-->",
    ),
    *make_user_message("|").split("|"),
    *("<image>", "</image>", "<![CDATA[", "]]>", "{{$a}}", "{{'<'}}", "\0"),
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join))
def test_diagnostic_lines_are_within_the_template(lint_texts, template):
    for diagnostic, _ in lint_texts(template, make_inputs_config()):
        assert not diagnostic.line or diagnostic.line <= template.count("\n") + 1


@pytest.mark.parametrize(
    ("template", "config", "rule"),
    [
        ("Hi", "{", "invalid-file"),
        ("Hi", {"owner": "Ada"}, "ignored-config"),
        ("{{#if a}}", {"template_format": "handlebars"}, "invalid-template"),
        ("{{$a b}}", {}, "invalid-block"),
        ("", {}, "empty-template"),
        ("{$a}", {}, "malformed-variable"),
        ("{{$a}}", {}, "undeclared-variable"),
        ("Hi", make_inputs_config("a"), "unused-input"),
        ("{{no.such}}", {}, "unknown-function"),
        ("{{Plugin.Function}}", {}, "recursive-call"),
        ("{{time.now 'a'}}", {}, "invalid-arguments"),
        (make_user_message("&"), {}, "malformed-xml"),
        ('<message role="robot">a</message>', {}, "invalid-message"),
        ("Hi", {"Description": "a"}, "portability"),
    ],
)
def test_diagnostic_has_rule_id(lint_texts, template, config, rule):
    assert [diagnostic.rule for diagnostic, _ in lint_texts(template, config)] == [rule]
