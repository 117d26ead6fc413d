from dataclasses import replace

import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.base import find_tool
from hookbench.engine.tools.pure import PURE_TOOLS

ADD = find_tool(PURE_TOOLS, "math.add")


@pytest.mark.parametrize(
    ("args", "expected_error"),
    [
        ([1, 2], "must be an object"),
        ({"a": 1}, "'b' is a required property"),
        ({"a": "1", "b": 2}, "a: '1' is not of type 'number'"),
        ({"a": True, "b": 2}, "a: True is not of type 'number'"),
        ({"a": 1, "b": 2, "c": 3}, "'c' was unexpected"),
    ],
)
def test_validation_error_names_invalid_arguments(args, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        ADD.validate_arguments(args)


@pytest.mark.parametrize("schema", [{"type": "nonsense"}, {"$ref": "#"}, {"$ref": "urn:elsewhere"}])
def test_invalid_schema_raises_tool_error(schema):
    with pytest.raises(ToolError, match="cannot be used"):
        replace(ADD, schema=schema).validate_arguments({})


def test_validation_never_fetches_schema_reference(tmp_path):
    (other := tmp_path / "schema.json").write_text("{}")
    with pytest.raises(ToolError, match="cannot be used"):
        replace(ADD, schema={"$ref": other.as_uri()}).validate_arguments({})


@pytest.mark.parametrize(
    "change", [{"description": "x"}, {"schema": {}}, {"effect": "write"}, {"revision": "x"}]
)
def test_fingerprint_changes_with_definition(change):
    assert replace(ADD, **change).fingerprint != ADD.fingerprint == replace(ADD).fingerprint


@pytest.mark.parametrize("name", ["math.add", "Math.Add", "ADD"])
def test_find_tool_ignores_case_and_missing_plugin(name):
    assert find_tool(PURE_TOOLS, name) is ADD


def test_find_tool_rejects_ambiguous_or_unknown_name():
    with pytest.raises(ToolError, match=r"math\.add or list\.add"):
        find_tool([ADD, replace(ADD, name="list.add")], "add")
    with pytest.raises(ToolError, match="no function named sum"):
        find_tool(PURE_TOOLS, "sum")
