import pytest

from hookbench.engine.calling.catalogue import format_signature, summary
from tests.support.calling import make_tool_definition


def test_a_tool_is_one_line_with_its_descriptions():
    found = make_tool_definition(
        "a.b", "Find\n it.", q={"type": "string", "description": "What."}, n_="integer"
    )
    assert format_signature(found) == "a.b(q (What), n?: int) - Find it"
    assert summary(found) == "a.b - Find it"


@pytest.mark.parametrize(
    ("spec", "written"),
    [
        ({"enum": ["é", 1]}, '"é"|1'),
        ({"const": True}, "true"),
        ({"type": ["number", "null"]}, "float|null"),
        ({"anyOf": [{"type": "boolean"}, {"type": "array"}]}, "bool|[any]"),
        ({"type": "array", "items": {"$ref": "#/$defs/spot"}}, "[{x: int}]"),
        ({"allOf": [{"$ref": "#/$defs/spot"}]}, "{x: int}"),
        ({"$ref": "https://example.com/schema"}, "any"),
        ({"$ref": "#/$defs/spot/required/x/y"}, "any"),
        ({"properties": 5, "required": 5, "enum": 5, "anyOf": 5}, "any"),
        (True, "any"),
    ],
)
def test_types_are_written_in_short(spec, written):
    declared = make_tool_definition("f", v=spec)
    declared["schema"]["$defs"] = {"spot": make_tool_definition("", x="integer")["schema"]}
    assert format_signature(declared) == f"f(v: {written})"


def test_a_schema_that_refers_to_itself_is_written_once():
    assert format_signature(
        make_tool_definition("f", left_={"$ref": "#"}, right_={"$ref": "#"})
    ) == ("f(left?: {left?: object, right?: object}, right?: {left?: object, right?: object})")
