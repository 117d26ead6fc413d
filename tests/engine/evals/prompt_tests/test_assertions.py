import pytest

from hookbench.engine.errors import ModelError, PromptError
from hookbench.engine.evals.prompt_tests.assertions import (
    Assertion,
    LengthRange,
    evaluate_assertion,
)
from hookbench.engine.evals.prompt_tests.judge import parse_judge_verdict
from tests.support.scripted import make_call
from tests.support.server import MockResponse

OBJECT_SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "number"}}}


@pytest.mark.parametrize(
    ("kind", "expected", "text", "is_match", "detail"),
    [
        ("equals", "a\nb\n", " a\r\nb", True, ""),
        ("equals", "yes", "Yes", False, 'Got "Yes".'),
        ("contains", "a.c", "abc", False, "not found"),
        ("pattern", r"\d+", "in 42 ways", True, 'Matched "42"'),
        ("pattern", "^b", "a\nb", False, "No match"),
        ("length", LengthRange(2, 2, "words"), " a  b\n", True, "in words is 2"),
        ("length", LengthRange(0, 1, "lines"), "a\nb", False, "in lines is 2"),
        ("length", LengthRange(3), "ab ", False, "in characters is 2"),
        ("schema", OBJECT_SCHEMA, '{"n": 1}', True, ""),
        ("schema", OBJECT_SCHEMA, '{"n": "1"}', False, "At $.n: '1' is not of type 'number'"),
        pytest.param("schema", {}, "[" * 5000 + "]" * 5000, False, "128 levels", id="deep"),
        ("schema", OBJECT_SCHEMA, '{"n": NaN}', False, "not JSON"),
        ("schema", OBJECT_SCHEMA, '```json\n{"n": 1}\n```', False, "code fence"),
    ],
)
def test_assertion_reports_match_and_detail(kind, expected, text, is_match, detail):
    result = evaluate_assertion(Assertion("reply", kind, expected), text, [])
    assert result.is_match == is_match
    assert detail in result.detail


@pytest.mark.parametrize("kind", ["equals", "contains", "pattern"])
def test_ignore_case_matches_any_case(kind):
    assert evaluate_assertion(
        Assertion("reply", kind, "École", ignore_case=True), "éCOLE", []
    ).is_match


@pytest.mark.parametrize(
    ("name", "arguments", "is_match"),
    [
        ("math.add", {}, True),
        ("Add", {"a": 1}, True),
        ("math.add", {"a": "1", "b": 2}, True),
        ("math.add", {"a": 2}, False),
        ("math.add", {"c": None}, False),
        ("math", {}, False),
    ],
)
def test_called_matches_name_and_argument_subset(name, arguments, is_match):
    assertion = Assertion("reply", "called", name, arguments=arguments)
    assert evaluate_assertion(assertion, "", [make_call("math.add", a=1, b=2)]).is_match == is_match


def test_schema_does_not_fetch_remote_ref(server):
    server.routes["/v1/any"] = MockResponse([b"{}"])
    with pytest.raises(PromptError, match="cannot be evaluated"):
        evaluate_assertion(Assertion("reply", "schema", {"$ref": f"{server.url}/any"}), "1", [])


def test_slow_pattern_times_out(monkeypatch):
    monkeypatch.setattr(
        "hookbench.engine.evals.prompt_tests.assertions._PATTERN_TIMEOUT_SECONDS", 0.01
    )
    with pytest.raises(PromptError, match="timed out after"):
        evaluate_assertion(Assertion("reply", "pattern", "^(a|aa)+$"), "a" * 80 + "b", [])


@pytest.mark.parametrize(
    ("reply", "is_match"),
    [
        ("It is polite.\nPASS", True),
        ("It is rude. FAIL.", False),
        ("It does not fail anywhere.\n\n**Verdict: Pass**", True),
        ("FAIL: it would pass with a date.", False),
        ("PASS\nIt is polite.", True),
    ],
)
def test_judge_verdict_is_parsed(reply, is_match):
    assert parse_judge_verdict(reply).is_match == is_match


@pytest.mark.parametrize("reply", ["", "It does not PASS", "PASS or FAIL", "PASS\nFAIL", "Yes."])
def test_ambiguous_judge_verdict_raises(reply):
    with pytest.raises(ModelError, match="no clear"):
        parse_judge_verdict(reply)
