import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.config import (
    InputVariable,
    PromptConfig,
    build_sampling_settings,
    parse_config,
)
from hookbench.engine.prompts.loader import FunctionFiles, parse_definition


def parse_with_warnings(config):
    warnings = []
    text = config if isinstance(config, str) else json.dumps(config, indent=1)
    files = FunctionFiles("Plugin", Path("skprompt.txt"), Path("config.json"))
    definition = parse_definition(files, "", text)
    config = parse_config(definition.config, definition.source, warnings.append)
    return config, [(warning.message, warning.line) for warning in warnings]


@pytest.mark.parametrize(
    "config",
    [
        {"execution_settings": {"default": {"max_tokens": 12, "stop_sequences": ["END"]}}},
        {"ExecutionSettings": {"Default": {"MaxTokens": "12", "Stop": "END", "seed": None}}},
        {"execution_settings": [{"max_tokens": 12.0, "stop_sequences": ["END"]}]},
        {"execution_settings": {"max_completion_tokens": 12, "stop": ["END"]}},
        {"execution_settings": {"ollama": {"num_predict": 12, "stop": ["END", ""], "top_p": ""}}},
        {"execution_settings": {"a": {"stop": "END", "extension_data": {"max_tokens": 12}}}},
        {"completion": {"max_tokens": 12, "stop_sequences": ["END"]}, "execution_settings": {}},
        {"models": [{"model_id": "other", "max_tokens": 12, "stop_sequences": ["END"]}]},
        '// Old.\n{"completion": {"max_tokens": 12, /* ! */ "stop": ["END",],},}',
    ],
)
def test_all_settings_layouts_parse_identically(config):
    config, warnings = parse_with_warnings(config)
    assert build_sampling_settings(config.get_settings("any")) == {
        "max_tokens": 12,
        "stop": ["END"],
    }
    assert not warnings


@pytest.mark.parametrize(
    "config",
    [
        {"input_variables": [{"name": "n", "default": "0", "is_required": False}]},
        {"InputVariables": [{"Name": "n", "Default": 0, "isRequired": "False"}]},
        {"input": {"parameters": [{"name": "n", "defaultValue": "0", "required": False}]}},
        {"parameters": [{"name": "n", "defaultValue": "0", "required": False}]},
        {"inputs": [{"name": "n", "default": "0", "required": False}]},
        {"input_parameters": [{"name": "n", "default_value": "0", "required": False}]},
    ],
)
def test_all_input_layouts_parse_identically(config):
    assert parse_with_warnings(config) == (
        PromptConfig(inputs=(InputVariable("n", "", "0", required=False),)),
        [],
    )


@pytest.mark.parametrize("text", ["", " \r\n", "{}", '{"input": {"parameters": []}, "schema": 1}'])
def test_empty_config_parses_to_defaults(text):
    assert parse_with_warnings(text) == (PromptConfig(), [])


@pytest.mark.parametrize(("model", "seed"), [("BIG", 3), ("small-1", 1), ("unknown", 2)])
def test_model_settings_take_precedence_over_default(model, seed):
    services = {"a": {"model_id": "small-1", "seed": 1}, "default": {"seed": 2}, "big": {"seed": 3}}
    assert (
        parse_with_warnings({"execution_settings": services})[0].get_settings(model)["seed"] == seed
    )


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"default_services": ["b"]}, ('The key "default_services" has no effect.', 2)),
        (
            {"completion": {"seed": 1}, "execution_settings": {"default": {"seed": 2}}},
            ('The key "completion" has no effect.', 2),
        ),
        (
            {"completion": {"tempreture": 1}},
            ('The setting "tempreture" is not sent to the model. Did you mean "temperature"?', 3),
        ),
        (
            {"input_variables": [{"name": "a", "defualt": "b"}]},
            ('The key "defualt" has no effect. Did you mean "default"?', 5),
        ),
        (
            {"input_variables": [{"name": "a"}, {"name": "a"}]},
            ('The input "a" is declared twice.', 4),
        ),
        ({"input": "Some text"}, ('The key "input" has no effect.', 2)),
        ({"input": {"text": {"type": "string"}}}, ('The key "input" has no effect.', 2)),
        ({"models": ["big"]}, ('The key "models" has no effect.', 2)),
        ({"input": {"parameters": [{"name": ""}]}}, ("An input with no name has no effect.", 2)),
        ({"models": [{}, {}]}, ('Only the first settings for "default" have an effect.', None)),
    ],
)
def test_ignored_keys_produce_warnings(config, warning):
    assert parse_with_warnings(config)[1] == [warning]


@pytest.mark.parametrize(
    ("config", "expected_error"),
    [
        ('{\n"a": 1\n"b": 2}', "config.json:3: is not valid JSON"),
        ([], "must be an object"),
        ({"completion": {"max_tokens": 1.5}}, "config.json:3: max_tokens must be a whole number"),
        ({"completion": {"temperature": "warm"}}, "temperature must be a number"),
        ({"completion": {"seed": 2**60 + 1}}, "seed is too large"),
        ({"input_variables": {"name": "a"}}, "input_variables must be a list"),
        ({"input_variables": ["a"]}, "input_variables must contain objects"),
        ({"input_variables": [{}]}, "needs a name in each entry"),
        ({"allow_dangerously_set_content": "maybe"}, 'must be true or false, got "maybe"'),
    ],
)
def test_invalid_config_raises_file_error(config, expected_error):
    with pytest.raises(FileError, match=expected_error):
        parse_with_warnings(config)


KEYS = st.sampled_from(
    [
        *("input", "parameters", "input_variables", "name", "default", "required", "completion"),
        *("execution_settings", "models", "model_id", "max_tokens", "stop", "template_format"),
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, JSON, max_size=3))
def test_arbitrary_json_parses_or_raises_file_error(raw_config):
    with suppress(FileError):
        assert isinstance(
            build_sampling_settings(parse_with_warnings(raw_config)[0].get_settings("m")), dict
        )
