import codecs
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import FileError
from hookbench.engine.evals.prompt_tests.assertions import Assertion, LengthRange
from hookbench.engine.evals.prompt_tests.cases import PromptTestCase, load_cases, parse_cases

PATH = Path("tests.yaml")
FILE_TEXT = """\
cases:
  - name: Grüße
    inputs:
      text: |
        one
        two
    repeat: 5
    pass_rate: 80%
    prompt:
      - not_contains: three
        role: user
    reply:
      - length: {max: 3, unit: words}
      - called: math.add
        with: {a: 1}
"""
CASE = PromptTestCase(
    "Grüße",
    {"text": "one\ntwo\n"},
    (
        Assertion("prompt", "contains", "three", negated=True, role="user", line=10),
        Assertion("reply", "length", LengthRange(0, 3, "words"), line=13),
        Assertion("reply", "called", "math.add", arguments={"a": 1}, line=14),
    ),
    repeat=5,
    pass_rate=0.8,
    line=2,
)


def make_file_text(body):
    return f"cases:\n- name: a\n  {body}\n"


@pytest.mark.parametrize(
    "data",
    [
        FILE_TEXT.encode(),
        codecs.BOM_UTF8 + FILE_TEXT.encode(),
        FILE_TEXT.encode("utf-16"),
        FILE_TEXT.replace("\n", "\r\n").encode(),
        FILE_TEXT.rstrip().encode(),
        FILE_TEXT.replace("cases", "Cases")
        .replace("reply", "REPLY")
        .replace("user", "User")
        .encode(),
    ],
)
def test_load_accepts_encodings_and_key_case(tmp_path, data):
    (path := tmp_path / "tests.yaml").write_bytes(data)
    assert load_cases(path) == [CASE]


@pytest.mark.parametrize("text", ["", "# Later.\n", "cases:\n", "cases: []\n"])
def test_empty_file_has_no_cases(text):
    assert parse_cases(text, PATH) == []


@pytest.mark.parametrize("text_value", ["007", "1.10", "no", "2024-01-02", "12:30", "null", "0x1F"])
def test_scalar_is_preserved_as_text(text_value):
    [case] = parse_cases(
        make_file_text(f"inputs:\n    x: {text_value}\n  reply:\n  - equals: {text_value}"), PATH
    )
    assert (case.inputs["x"], case.assertions[0].expected) == (text_value, text_value)


def test_list_and_boolean_inputs_keep_their_type():
    [case] = parse_cases(
        make_file_text("inputs: {x: [1, a], y: false}\n  reply: [equals: a]"), PATH
    )
    assert case.inputs == {"x": [1, "a"], "y": False}


@pytest.mark.parametrize(
    ("body", "line", "expected_error"),
    [
        ("inputs: {}", 2, "has no assertions"),
        ("reply:\n  - contians: a", 4, "did you mean contains?"),
        ("reply:\n  - contains: a\n    equals: b", 4, "its own dash"),
        ("reply:\n  - contains: a\n    contains: b", 5, "duplicate key"),
        ("reply:\n  - contains: #1", 4, "needs a value"),
        ("reply:\n  - contains: ''", 4, "needs a value"),
        ("reply:\n  - contains: [a]", 4, "must be a string"),
        ("reply:\n  - contains: {{$x}}", 4, "must be a string"),
        ("reply:\n  - pattern: (a", 4, "pattern is not valid"),
        ("reply:\n  - schema: {type: word}", 4, "schema is not valid"),
        ("reply:\n  - length: {min: 5, max: 2}", 4, "max must be an integer from 5"),
        ("reply:\n  - length: {max: 2, unit: pages}", 4, "characters or words or lines"),
        ("reply:\n  - equals: a\n    role: user", 5, "no effect on a reply"),
        ("reply:\n  - judge: a\n    ignore_case: true", 5, "no effect on judge"),
        ("reply:\n    contains: a", 4, "must be a list"),
        ("reply: [equals: a]\n  repeat: 1001", 4, "from 1 to 1,000"),
        ("reply: [equals: a]\n  pass_rate: 80", 4, "0.8 or 80%"),
        (
            "reply: [equals: a]\n- name: a\n  reply: [equals: b]",
            4,
            'duplicate case name "a", first used on line 2',
        ),
        ("reply:\n\t- equals: a", 4, "spaces, not tabs"),
        ("repeat:\xa02\n  reply: [equals: a]", 4, "no-break space"),
        ("reply:\n  - contains: Subject: hi", 4, "contains a colon"),
        ('reply:\n  - pattern: "\\d+"', 4, "single quotes"),
    ],
)
def test_parse_error_includes_line(body, line, expected_error):
    with pytest.raises(FileError) as raised:
        parse_cases(make_file_text(body), PATH)
    assert raised.value.line == line
    assert expected_error in raised.value.reason


def test_alias_expansion_is_limited():
    levels = [f"    v{n}: &v{n} [{', '.join([f'*v{n - 1}'] * 10)}]" for n in range(1, 12)]
    text = make_file_text("\n".join(["reply: [equals: a]\n  inputs:\n    v0: &v0 x", *levels]))
    with pytest.raises(FileError, match="expands to more than"):
        parse_cases(text, PATH)
    with pytest.raises(FileError, match="recursive alias"):
        parse_cases(make_file_text("reply: [equals: a]\n  inputs: {x: &x [*x]}"), PATH)


@given(
    st.integers(0, len(FILE_TEXT)),
    st.integers(0, 12),
    st.text("-:[]{}&*!|>'\"#%?\\ \n\t\0a1", max_size=5),
)
def test_mutated_file_parses_or_raises_file_error(start, length, text_value):
    with suppress(FileError):
        cases = parse_cases(FILE_TEXT[:start] + text_value + FILE_TEXT[start + length :], PATH)
        assert all(case.name and case.assertions for case in cases)


@pytest.mark.parametrize("template", ["TEXT", "{? TEXT : 1}"], ids=["value", "key"])
def test_alias_expansion_of_long_text_is_limited(template):
    first = template.replace("TEXT", "x" * 10_000)
    levels = [f"    v{n}: &v{n} [{', '.join([f'*v{n - 1}'] * 10)}]" for n in range(1, 6)]
    body = "\n".join([f"reply: [equals: a]\n  inputs:\n    v0: &v0 {first}", *levels])
    with pytest.raises(FileError, match="expands to more than 20,000,000 characters"):
        parse_cases(make_file_text(body), PATH)


def test_many_cases_can_share_one_long_text():
    first = make_file_text(f"reply: [equals: a]\n  inputs: {{x: &x {'x' * 100_000}}}")
    others = [f"- {{name: c{n}, reply: [equals: a], inputs: {{x: *x}}}}\n" for n in range(300)]
    assert len(parse_cases(first + "".join(others), PATH)) == 301
