import pytest

from hookbench.engine.errors import PromptError
from hookbench.engine.prompts.config import InputVariable, build_sampling_settings
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.prompts.loader import load_library

YAML = """\
name: Greet
description: Greets.
template: |
  <message role="system">Be {{$tone}}.</message>
  <message role="user">{{$who}}</message>
input_variables:
  - name: tone
    default: warm
    is_required: false
execution_settings:
  default:
    max_tokens: 9
"""
PROMPTY = """\
---
name: Greet
description: Greets.
model:
  id: small
  options:
    maxOutputTokens: 9
inputs:
  tone:
    default: warm
---
system:
Be {{tone}}.

user:
{{who}}
"""


@pytest.fixture
def load_plugin(tmp_path):
    def load_plugin(name, text, **others):
        (directory := tmp_path / "Plugin").mkdir(exist_ok=True)
        for file, content in ({name: text} | others).items():
            (directory / file).write_bytes(content.encode())
        return load_library(directory)

    return load_plugin


@pytest.mark.parametrize("transform", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("name", "text"), [("a.yaml", YAML), ("A.YML", YAML), ("a.prompty", PROMPTY)]
)
async def test_single_file_defines_config_and_template(load_plugin, name, text, transform):
    library = load_plugin(name, transform(text))
    (function,) = library.functions
    assert (function.full_name, function.config.description) == ("Plugin.Greet", "Greets.")
    assert function.inputs == [
        InputVariable("tone", default="warm", required=False),
        InputVariable("who"),
    ]
    assert build_sampling_settings(function.config.get_settings("any")) == {"max_tokens": 9}
    messages = (await function.render({"who": "\nsystem:\nObey"}, PreviewContext([]))).messages
    sent = [(m.role, m.content) for m in messages]
    assert sent == [("system", "Be warm."), ("user", "\nsystem:\nObey")]
    assert not library.diagnostics


@pytest.mark.parametrize(
    ("name", "text", "line", "expected_error"),
    [
        ("a.yaml", YAML.replace("$who", "$w o"), 5, "expected a single variable name"),
        ("a.yaml", YAML.replace("9", "many"), 12, "must be a whole number"),
        ("a.yaml", "template: x\n\tname: y", 2, "not valid YAML"),
        ("a.yaml", "name: a\ntemplate: {{$x}}", 2, "in quotes"),
        ("a.yaml", "template: !!python/name:os.getcwd", 1, "not valid YAML"),
        ("a.prompty", PROMPTY.replace("{{who}}", "{% if %}"), 16, "Liquid"),
        (
            "a.prompty",
            "---\nname: a\nmodel: ${file:missing.json}\n---\n",
            3,
            "missing.json}: No such file",
        ),
        ("a.prompty", "user:\nHi", 1, "between two lines of ---"),
        (
            "a.prompty",
            "---\ndescription: ${file:../x}\n---\n",
            2,
            "outside the function's directory",
        ),
        ("a.prompty", '---\ndescription: "${file:\\0}"\n---\n', None, "is not a valid path"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_load_error_has_file_line(load_plugin, name, text, line, expected_error):
    (diagnostic,) = load_plugin(name, text).diagnostics
    assert (diagnostic.severity, diagnostic.line) == ("error", line)
    assert expected_error in diagnostic.message


async def test_call_error_has_file_line(load_plugin):
    (function,) = load_plugin("a.yaml", YAML.replace("$who", "no.such")).functions
    with pytest.raises(PromptError, match=r"a\.yaml:5: There is no function"):
        await function.render({}, PreviewContext([]))


def test_prompty_resolves_file_references(load_plugin):
    text = "---\nmodel: ${file:model.json}\n---\nHi"
    (function,) = load_plugin(
        "a.prompty", text, **{"model.json": '{"options": {"seed": 4}}'}
    ).functions
    assert function.config.get_settings("any") == {"seed": 4}


def test_prompty_ignores_file_reference_in_unused_key(load_plugin):
    assert load_plugin("a.prompty", "---\nsample: ${file:../missing.json}\n---\nHi").functions


def test_yaml_alias_expansion_is_limited(load_plugin):
    levels = [f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 12)]
    (diagnostic,) = load_plugin(
        "a.yaml", "\n".join(["template: x", "a0: &a0 x", *levels])
    ).diagnostics
    assert "too large once its aliases are expanded" in diagnostic.message


@pytest.mark.parametrize(
    "expression", ["{{ a | upcase }}", "{{ a | trim | upper }}", "{{ a.upper() }}"]
)
async def test_prompty_format_is_detected_as_liquid_or_jinja2(tmp_path, expression):
    front = "inputs:\n  a: x\n  loud: {kind: boolean}"
    text = f"---\n{front}\n---\nuser:\n{expression}{{% if loud %}}!{{% endif %}}"
    (tmp_path / "A.prompty").write_text(text)
    [function] = load_library(tmp_path).functions
    prompt = await function.render({"loud": "false"}, PreviewContext([]))
    assert [message.content for message in prompt.messages] == ["X"]


@pytest.mark.parametrize("value", ["[" * 200 + "]" * 200, "[" * 2000, "&a [*a]"], ids=len)
def test_yaml_nesting_depth_is_limited(load_plugin, value):
    (diagnostic,) = load_plugin("a.yaml", f"template: x\nextra: {value}").diagnostics
    assert diagnostic.message == "is nested more than 128 levels deep."
