import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.prompts.config import build_sampling_settings
from hookbench.engine.prompts.editing.upgrade import upgrade_config
from hookbench.engine.prompts.loader import FunctionFiles, load_function, read_function_texts

FILES = FunctionFiles("Plugin", Path("F/skprompt.txt"), Path("F/config.json"))


def load_effective_config(text):
    if not (function := load_function(FILES, "Hi", text).function):
        return None
    config = function.config
    settings = [build_sampling_settings(config.get_settings(model)) for model in ("a", "other")]
    return config.description, config.inputs, config.trusts_results, settings


def test_upgrade_renames_legacy_keys_and_preserves_content():
    old = """{ // Ours.
    "Description": "d", "owner": "Ada", "completion": {"maxTokens": "5"},
    "input": {"parameters": [{"name": "a", "defaultValue": 1}, {"name": "A"}]},}"""
    assert json.loads(upgrade_config(old)) == {
        "description": "d",
        "owner": "Ada",
        "execution_settings": {"default": {"max_tokens": 5}},
        "input_variables": [{"name": "a", "default": "1"}],
        "_unused": [{"name": "A"}],
        "_comments": ["Ours."],
    }


@pytest.mark.parametrize(
    ("settings", "modern"),
    [
        ({"stop": "x"}, {"stop": ["x"], "stop_sequences": ["x"]}),
        ({"stop_sequences": []}, {"stop_sequences": []}),
        (
            {"function_choice_behavior": "Auto"},
            {"function_choice_behavior": {"type": "auto", "auto_invoke": True}},
        ),
    ],
)
def test_upgrade_makes_settings_portable(settings, modern):
    text = upgrade_config(json.dumps({"completion": settings}))
    assert json.loads(text) == {"execution_settings": {"default": modern}}


def test_upgrade_preserves_indentation_and_line_endings():
    assert upgrade_config('{\r\n\t"Description": "é"\r\n}') == '{\r\n\t"description": "é"\r\n}\r\n'


@pytest.mark.parametrize("text", ['{"description":"x",  "mine": 1}', "{broken", "[]"])
def test_upgrade_skips_current_or_invalid_config(text):
    assert upgrade_config(text) is None


VALUES = st.sampled_from([None, 0, 1, "2", "true", False, "auto", [], ["x"]])
SETTINGS = st.dictionaries(
    st.sampled_from(["max_tokens", "MaxTokens", "stop", "stop_sequences", "model_id", "seed"]),
    VALUES,
    max_size=3,
)
INPUTS = st.lists(
    st.dictionaries(
        st.sampled_from(["default", "defaultValue", "required", "is_required", "Description"]),
        VALUES,
        max_size=2,
    ).map(lambda entry: entry | {"name": "a"}),
    max_size=2,
)
CONFIGS = st.fixed_dictionaries(
    {},
    optional={
        "completion": SETTINGS,
        "models": st.lists(SETTINGS, max_size=2),
        "execution_settings": st.dictionaries(st.sampled_from(["a", "Default"]), SETTINGS),
        "input": st.fixed_dictionaries({"parameters": INPUTS}),
        "InputVariables": INPUTS,
        "Description": VALUES,
    },
).map(json.dumps)


@given(CONFIGS)
def test_upgrade_preserves_semantics_and_is_idempotent(old):
    new = upgrade_config(old) or old
    assert load_effective_config(new) == load_effective_config(old)
    assert upgrade_config(new) is None


def test_upgrade_handles_empty_values():
    old = {"completion": {"max_tokens": ""}, "input": {"parameters": [{"name": ""}, {}]}}
    assert json.loads(upgrade_config(json.dumps(old))) == {
        "execution_settings": {"default": {"max_tokens": None}},
        "input_variables": [],
        "_unused": [{"name": ""}, {}],
    }


def test_upgrade_keeps_falsy_description_empty():
    assert json.loads(upgrade_config('{"Description": 0}')) == {"description": ""}


def test_upgrade_preserves_semantics_of_corpus(corpus):
    for entry in corpus.entries:
        _, text = read_function_texts(entry.files)
        assert load_effective_config(upgrade_config(text) or text) == load_effective_config(text)
