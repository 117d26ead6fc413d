import copy
import json
import re
from functools import reduce
from itertools import count
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.editing.config_text import ConfigText
from hookbench.engine.prompts.editing.json_edits import remove_value, set_value
from hookbench.engine.prompts.editing.line_endings import normalize_newlines
from hookbench.engine.prompts.loader import load_function, read_function_texts
from hookbench.engine.utils.files import parse_json
from tests.support.prompt_corpus import VALID_FUNCTIONS

STRINGS = st.text("ab\"'\\/*,:{]é\n", max_size=4)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1.5, 1e-07]) | STRINGS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(STRINGS, inner, max_size=3),
    max_leaves=6,
)
SEPARATORS = st.sampled_from(["", " ", "\n", "\n\t", "\n  ", ' /* #, "} */', " // #: ']\n"])


@st.composite
def generate_documents(draw):
    """Draw a value and its text, with any spacing, numbered comments and trailing commas."""
    numbers = count()

    def draw_separator():
        return draw(SEPARATORS).replace("#", f"#{next(numbers)}")

    def serialize_value(value):
        if isinstance(value, dict):
            items = [
                f"{draw_separator()}{json.dumps(k)}:{draw_separator()}{serialize_value(v)}{draw_separator()}"
                for k, v in value.items()
            ]
        elif isinstance(value, list):
            items = [
                f"{draw_separator()}{serialize_value(item)}{draw_separator()}" for item in value
            ]
        else:
            return json.dumps(value)
        trailing_comma = "," if items and draw(st.booleans()) else ""
        body = ",".join(items) + trailing_comma + draw_separator()
        return f"{{{body}}}" if isinstance(value, dict) else f"[{body}]"

    value = draw(st.dictionaries(STRINGS, VALUES, min_size=1, max_size=4))
    return value, draw_separator() + serialize_value(value) + draw_separator()


def iter_json_paths(value, prefix=()):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in members:
        yield (*prefix, key), item
        if isinstance(item, dict | list):
            yield from iter_json_paths(item, (*prefix, key))


def normalize_json(text):
    return json.dumps(parse_json(text, Path()))


def find_comment_ids(text):
    return re.findall(r"#\d+", text)


@given(generate_documents(), st.data())
def test_setting_a_value_changes_no_other_character(document, data):
    value, text = document
    json_path, _ = data.draw(st.sampled_from(list(iter_json_paths(value))))
    edited = set_value(text, json_path, "NEW")
    reduce(getitem, json_path[:-1], expected := copy.deepcopy(value))[json_path[-1]] = "NEW"
    assert normalize_json(edited) == json.dumps(expected)
    head, tail = edited.split('"NEW"')
    assert text.startswith(head) and text.endswith(tail)
    assert parse_json(text[len(head) : len(text) - len(tail)], Path()) == reduce(
        getitem, json_path, value
    )


@given(generate_documents(), VALUES, st.data())
def test_adding_a_value_keeps_order_and_comments(document, new, data):
    value, text = document
    parent_paths = [
        (),
        *(json_path for json_path, item in iter_json_paths(value) if isinstance(item, dict | list)),
    ]
    json_path = data.draw(st.sampled_from(parent_paths))
    parent = reduce(getitem, json_path, expected := copy.deepcopy(value))
    edited = set_value(text, (*json_path, "new" if isinstance(parent, dict) else len(parent)), new)
    parent.update(new=new) if isinstance(parent, dict) else parent.append(new)
    assert (normalize_json(edited), find_comment_ids(edited)) == (
        json.dumps(expected),
        find_comment_ids(text),
    )
    rest = iter(edited)
    assert all(character in rest for character in "".join(text.split()))


@given(generate_documents(), st.data())
def test_removing_a_value_keeps_order_and_comments(document, data):
    value, text = document
    json_path, item = data.draw(st.sampled_from(list(iter_json_paths(value))))
    edited = remove_value(text, json_path)
    del reduce(getitem, json_path[:-1], expected := copy.deepcopy(value))[json_path[-1]]
    assert normalize_json(edited) == json.dumps(expected)
    if not isinstance(item, dict | list):  # A comment after the key is removed with it.
        lost = set(find_comment_ids(text)) - set(find_comment_ids(edited))
        assert len(lost) <= 1 and lost <= set(re.findall(r'": /[*/] (#\d+)', text))


def test_edits_support_json5_syntax():
    text = "{bare: +1, 'it\\'s': .5, \"twice\": 1, twice: 1}"
    assert set_value(text, ("it's",), 2) == text.replace(".5", "2")
    assert remove_value(text, ("twice",)) == "{bare: +1, 'it\\'s': .5}"


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"execution_settings": [], "input_variables": null}',
        '{"Execution_Settings": {"default": null}, "input": {"parameters": []}}',
        '{"executionSettings": [{"MaxTokens": 1}], "input_parameters": [{"name": "old"}]}',
        '{"execution_settings": {"max_completion_tokens": 1}, "input": {"Parameters": null}}',
        '{"execution_settings": {}, "completion": {"top_p": 1}}',
        '{"models": [{"service_id": "a", "max_tokens": 1}, {"service_id": "b"}]}',
    ],
)
def test_edited_field_is_read_by_loader(files, text):
    assert_editable(files, "", text)


def test_corpus_configs_are_editable(corpus):
    entries = [entry for entry in corpus.entries if entry.function]
    assert len(entries) == len(VALID_FUNCTIONS)
    for entry in entries:
        assert_editable(entry.files, *map(normalize_newlines, read_function_texts(entry.files)))


def test_public_configs_are_editable(public_entries):
    assert len(public_entries) > 100
    for entry in public_entries:
        assert_editable(entry.files, *map(normalize_newlines, read_function_texts(entry.files)))


def assert_editable(files, prompt, text):
    before, config = load_function(files, prompt, text).function.config, ConfigText(text)
    service, section = next(iter(config.services.items()))
    config = ConfigText(config.with_value(section, "max_tokens", 4321))
    config = ConfigText(config.with_added_inputs(["added"]))
    edited = config.with_value(config.inputs[-1], "default", "d")
    after = load_function(files, prompt, edited).function.config
    settings = before.services.get(service, {}) | {"max_tokens": 4321}
    assert after.services == before.services | {service: settings}
    assert after.inputs[:-1] == before.inputs
    assert (after.inputs[-1].name, after.inputs[-1].default) == ("added", "d")


def test_edit_updates_every_spelling_of_a_setting():
    config = ConfigText('{"completion": {"stop_sequences": ["a"], "stop": ["a"]}}')
    edited = config.with_value(config.services["default"], "stop_sequences", ["b"])
    assert edited == config.text.replace('"a"', '"b"')


def test_config_text_rejects_non_object():
    with pytest.raises(FileError, match="object"):
        ConfigText("[]")


def test_config_text_ignores_unusable_legacy_keys():
    config = ConfigText('{"input": "Some text", "models": ["big"]}')
    config = ConfigText(config.with_added_inputs(["a"]))
    assert json.loads(config.with_value(config.services["default"], "seed", 1)) == {
        "input": "Some text",
        "models": ["big"],
        "input_variables": [{"name": "a", "description": ""}],
        "execution_settings": {"default": {"seed": 1}},
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"extension_data": {"temperature": 0.9}},
        {"ExtensionData": {"extension_data": {"Temperature": 0.9}}},
        {"temperature": 0.9, "extension_data": {"temperature": 0.1}},
        {"temperature": None, "extension_data": {"temperature": 0.9}},
        {"temperature": 0.9, "Temperature": ""},
    ],
)
def test_form_and_loader_agree_on_settings(files, settings):
    def load_settings(text):
        return load_function(files, "", text).function.config.services["default"]

    config = ConfigText(json.dumps({"execution_settings": {"default": settings}}))
    section = config.services["default"]
    assert section.get_value("temperature") == load_settings(config.text)["temperature"] == 0.9
    edited = config.with_value(section, "temperature", 0.5)
    assert load_settings(edited) == {"temperature": 0.5}
    assert "0.9" not in edited
    assert load_settings(config.with_value(section, "temperature", None)) == {}


def test_form_and_loader_prefer_current_input_keys_to_aliases(files):
    entry = {"name": "a", "default": "new", "defaultValue": "old"}
    config = ConfigText(json.dumps({"input_variables": [entry]}))
    [variable] = load_function(files, "", config.text).function.config.inputs
    assert config.inputs[0].get_value("default") == variable.default == "new"


def test_subsection_in_extension_data_is_edited_where_it_is():
    key = "function_choice_behavior"
    settings = {"extension_data": {key: {"type": "auto", "functions": ["math.add"]}}}
    config = ConfigText(json.dumps({"execution_settings": {"default": settings}}))
    subsection = config.services["default"].get_subsection(key, "type")
    assert config.with_value(subsection, "type", "none") == config.text.replace("auto", "none")
