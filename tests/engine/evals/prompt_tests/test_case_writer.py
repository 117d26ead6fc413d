import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import FileError
from hookbench.engine.evals.prompt_tests.case_writer import Expectation, add_case
from hookbench.engine.evals.prompt_tests.cases import load_cases
from hookbench.engine.prompts.case_paths import find_tests_file

EXPECTATIONS = [Expectation("reply", "contains", "Hello")]
SPECIAL_TEXT = st.text(st.sampled_from("ab #:-'\"\\\n\r\t{}[]&*|>.\x85\u2028\xa0é😀"), max_size=12)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tests.yaml"


def test_new_file_uses_block_style(path):
    add_case(path, "Greets", {"who": "the team", "notes": "one\ntwo"}, EXPECTATIONS)
    assert path.read_text().splitlines() == [
        "cases:",
        "  - name: Greets",
        "    inputs:",
        "      who: the team",
        "      notes: |-",
        "        one",
        "        two",
        "    reply:",
        "      - contains: Hello",
    ]


@pytest.mark.parametrize(
    "before",
    [
        b"# Mine\ncases:\n- name: a  # first\n  reply: [equals: x]",
        b"\xef\xbb\xbfcases:\r\n    -   name: a\r\n        reply: [equals: x]\r\n",
        b"---\ncases: # none yet\n",
        b"# Later.\n",
    ],
)
def test_add_case_preserves_existing_bytes(path, before):
    path.write_bytes(before)
    add_case(path, "b", {"x": "one\ntwo"}, EXPECTATIONS)
    assert (after := path.read_bytes()).startswith(before)
    assert after.count(b"\r\n") in (0, after.count(b"\n"))
    assert load_cases(path)[-1].inputs == {"x": "one\ntwo"}


@pytest.mark.parametrize(
    ("before", "expected_error"),
    [
        ("cases:\n- name: b\n  reply: [equals: x]\n", 'already has a case named "b"'),
        ("cases: [{name: a, reply: [equals: x]}]\n", "flow style"),
        ("cases:\n- name: a\n  reply: [equals: x\n", "not valid YAML"),
    ],
)
def test_failed_add_case_leaves_file_unchanged(path, before, expected_error):
    path.write_text(before)
    with pytest.raises(FileError, match=expected_error):
        add_case(path, "b", {}, EXPECTATIONS)
    assert path.read_text() == before


@given(value=SPECIAL_TEXT | st.text(max_size=20))
def test_input_value_round_trips(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("case") / "tests.yaml"
    add_case(path, "a", {"x": value}, EXPECTATIONS)
    add_case(path, "b", {"x": value}, EXPECTATIONS)
    assert [case.inputs for case in load_cases(path)] == [{"x": value}] * 2


def test_find_tests_file_returns_path_ignored_by_loader(tmp_path):
    assert find_tests_file(tmp_path / "skprompt.txt") == tmp_path / "tests.yaml"
    assert find_tests_file(tmp_path / "Chat.prompty") == tmp_path / "__tests__" / "Chat.yaml"
    (tmp_path / "Tests.YML").touch()
    assert find_tests_file(tmp_path / "skprompt.txt") == tmp_path / "Tests.YML"
