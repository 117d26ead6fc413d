import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.calling.validation import get_validation_error
from hookbench.engine.errors import FileError
from hookbench.engine.evals.fitness.cases import read_cases
from tests.support.calling import make_user_message
from tests.support.scripted import make_call

PARAMETERS = {
    "type": "dict",
    "properties": {
        "type": {"type": "String"},
        "spot": {"type": "tuple", "items": {"type": "float"}},
        "tag": {"type": "any"},
    },
}
CASE = {
    "id": "pin_1",
    "question": [[{"role": "user", "content": "Pin it\u2028here"}]],
    "function": [{"name": "pin", "parameters": PARAMETERS}],
}


@pytest.fixture
def write_lines(tmp_path):
    def write_file(*lines, name="cases.jsonl", end="\n", encoding="utf-8"):
        texts = (x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in lines)
        (path := tmp_path / name).write_bytes(end.join(texts).encode(encoding))
        return path

    return write_file


@pytest.mark.parametrize(
    ("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_read_cases_normalizes_types_and_joins_answers(write_lines, end, encoding):
    lines = (CASE, "", CASE | {"id": "live_irrelevance_2"}, CASE | {"id": 3}, "")
    answers = write_lines(
        {"id": "pin_1", "ground_truth": [{"pin": {"tag": ["", 1]}}]}, name="a.jsonl"
    )
    cases = read_cases(write_lines(*lines, end=end, encoding=encoding), answers)
    assert [(case.id, case.expected_calls) for case in cases] == [
        ("pin_1", [{"pin": {"tag": ["", 1]}}]),
        ("live_irrelevance_2", []),
        ("3", None),
    ]
    assert cases[0].messages == [make_user_message("Pin it\u2028here")]
    assert cases[0].tools[0]["schema"] == {
        "type": "object",
        "properties": {
            "type": {"type": "string"},
            "spot": {"type": "array", "items": {"type": "number"}},
            "tag": {},
        },
    }


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "cases.jsonl: is empty"),
        ([CASE, "{"], "cases.jsonl:2: each line must be one complete JSON object"),
        (["[" * 5000 + "]" * 5000], ":1: .*nested more than 128 levels"),
        ([CASE, CASE], ":2: duplicate ID 'pin_1'"),
        ([{"id": "x", "question": CASE["question"]}], ":1: /function: Field required"),
        ([CASE | {"question": CASE["question"] * 2}], ":1: /question: .*at most 1 item"),
        ([CASE | {"question": [[{"role": "system", "content": ""}]]}], "end with a user message"),
    ],
)
def test_invalid_file_error_gives_line_and_reason(write_lines, lines, message):
    with pytest.raises(FileError, match=message):
        read_cases(write_lines(*lines))


def test_unrelated_answers_file_is_rejected(write_lines):
    with pytest.raises(FileError, match="no ID in common"):
        read_cases(
            write_lines(CASE), write_lines({"id": "other", "ground_truth": []}, name="a.jsonl")
        )


@given(
    key=st.sampled_from([*CASE, "ground_truth"]),
    value=st.recursive(st.none() | st.text(max_size=2), st.lists),
)
def test_malformed_line_gives_cases_or_file_error(write_lines, key, value):
    try:
        read = len(read_cases(write_lines(CASE | {key: value})))
    except FileError as error:
        read = error.line
    assert read == 1


def test_bundled_answers_are_valid_calls():
    cases = read_cases()
    assert (len(cases), sum(case.expected_calls == [] for case in cases)) == (20, 7)
    for case in cases:
        for name, allowed in (
            pair for expected_call in case.expected_calls for pair in expected_call.items()
        ):
            args = {key: values[-1] for key, values in allowed.items()}
            args |= {
                k: {m: v[0] for m, v in a.items()} for k, a in args.items() if isinstance(a, dict)
            }
            assert get_validation_error(make_call(name, **args), case.tools) == ""


@pytest.mark.parametrize(
    ("name", "count"), [("simple_python", 200), ("multiple", 100), ("parallel", 50)]
)
def test_read_cases_accepts_bfcl_files(shared_data, name, count):
    directory = shared_data / "bfcl"
    cases = read_cases(directory / f"{name}.jsonl", directory / f"{name}.answers.jsonl")
    assert sum(bool(case.expected_calls) for case in cases) == count
