import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hookbench.engine.hooks.policy.conditions import Condition, parse_host


def evaluate_condition(raw_condition, value, value_format="", workspace=""):
    """Return whether the condition matches in an allow rule, and in a deny rule."""
    condition = Condition(**raw_condition)
    return tuple(
        condition.matches_value(value, value_format, str(workspace), is_allow_rule=p)
        for p in (True, False)
    )


BOTH, NEITHER, DENY_ONLY = (True, True), (False, False), (False, True)


@pytest.mark.parametrize(
    ("raw_condition", "value", "expected"),
    [
        ({"equals": "a"}, "a", BOTH),
        ({"equals": "a"}, "A", NEITHER),
        ({"equals": 1}, 1.0, BOTH),
        ({"equals": 1}, True, NEITHER),
        ({"equals": 1}, "1", NEITHER),
        ({"equals": None}, None, BOTH),
        ({"equals": ["a"]}, ["a"], BOTH),
        ({"glob": "a*"}, "abc", BOTH),
        ({"glob": "a*"}, "cab", NEITHER),
        ({"glob": "4?"}, 42, BOTH),
        ({"glob": "a*"}, ["ab", "ac"], BOTH),
        ({"glob": "a*"}, ["ab", "x"], DENY_ONLY),
        ({"glob": "a*"}, [], NEITHER),
        ({"pattern": "b+c"}, "abbcd", BOTH),
        ({"pattern": "^b"}, "ab", NEITHER),
    ],
)
def test_condition_matches_plain_values(raw_condition, value, expected):
    assert evaluate_condition(raw_condition, value) == expected


@pytest.fixture
def linked_workspace(tmp_path):
    """A workspace with symlinks, whose own path contains substrings that conditions match."""
    root = tmp_path / ".secret" / "project"
    (root / "docs").mkdir(parents=True)
    (root / "private").mkdir()
    (root / "docs" / "door").symlink_to(root / "private")
    (root / "alias.txt").symlink_to(root / ".env")
    return root


@pytest.mark.parametrize(
    ("raw_condition", "path", "expected"),
    [
        ({"under": "docs"}, "docs/a.md", BOTH),
        ({"under": "docs/"}, "./docs/deep/../a.md", BOTH),
        ({"under": "docs"}, "{root}/docs/a.md", BOTH),
        ({"under": "{root}/docs"}, "docs/a.md", BOTH),
        ({"under": "docs"}, "docs/../a.md", NEITHER),
        ({"under": "docs"}, "docs-old/a.md", NEITHER),
        ({"under": "docs"}, "docs/door/a.md", DENY_ONLY),
        ({"under": "private"}, "docs/door/a.md", BOTH),
        ({"under": "private"}, "PRIVATE/a.md", DENY_ONLY),
        ({"under": "."}, "../a.md", NEITHER),
        ({"glob": "docs/*"}, "docs/../private/a.md", NEITHER),
        ({"glob": "docs/*"}, "docs/door/a.md", DENY_ONLY),
        ({"glob": "*.md"}, "../outside.md", DENY_ONLY),
        ({"glob": "*/.env"}, ".env", DENY_ONLY),
        ({"glob": "*.env"}, "A.ENV", DENY_ONLY),
        ({"glob": "{root}/docs/*"}, "docs/a.md", BOTH),
        ({"glob": "*secret*"}, "a.md", NEITHER),
        ({"pattern": r"(^|/)\.[^./]"}, "{root}/a.md", NEITHER),
        ({"pattern": r"(^|/)\.[^./]"}, "docs/../.git/config", BOTH),
        ({"equals": ".env"}, "alias.txt", BOTH),
        ({"equals": "alias.txt"}, "./alias.txt", DENY_ONLY),
        ({"equals": "a.md"}, "docs/../a.md", BOTH),
    ],
)
def test_path_condition_uses_resolved_path(linked_workspace, raw_condition, path, expected):
    raw_condition = {
        name: operand.format(root=linked_workspace) for name, operand in raw_condition.items()
    }
    assert (
        evaluate_condition(
            raw_condition, path.format(root=linked_workspace), "path", linked_workspace
        )
        == expected
    )


def test_under_does_not_allow_relative_path_without_path_format(linked_workspace):
    assert evaluate_condition({"under": "docs"}, "docs/a.md", "", linked_workspace) == DENY_ONLY
    assert (
        evaluate_condition({"under": "docs"}, f"{linked_workspace}/docs/a.md", "", linked_workspace)
        == BOTH
    )


@pytest.mark.parametrize("separator", [";", " && ", " | ", "\n", " > ", " $(", " `", " & "])
def test_chained_command_fails_allow_prefix_and_matches_deny_on_any_part(separator):
    command = f"git status{separator}rm  notes"
    assert evaluate_condition({"glob": "git status*"}, command, "command") == DENY_ONLY
    assert evaluate_condition({"pattern": "^git"}, command, "command") == DENY_ONLY
    assert evaluate_condition({"glob": "rm notes"}, command, "command") == DENY_ONLY
    assert evaluate_condition({"equals": command}, command, "command") == BOTH
    assert evaluate_condition({"glob": "git status*"}, "git status -s", "command") == BOTH


@pytest.mark.parametrize(
    ("host", "url", "expected"),
    [
        ("docs.test", "https://docs.test/a?b=c d", BOTH),
        ("Docs.Test", "HTTPS://DOCS.test.:8443/", BOTH),
        ("*.docs.test", "https://a.b.docs.test/", BOTH),
        ("2001:db8::1", "http://[2001:db8::1]/", BOTH),
        ("*.docs.test", "https://docs.test/", NEITHER),
        ("docs.test", "https://docs.test.other.test/", NEITHER),
        ("docs.test", "https://mydocs.test/", NEITHER),
        ("docs.test", "https://docs.test@other.test/", NEITHER),
        ("docs.test", "https://other.test/docs.test#@docs.test", NEITHER),
        ("docs.test", "https://other.test\\@docs.test/", DENY_ONLY),
        ("docs.test", "https://d\u043ecs.test/", DENY_ONLY),
        ("fass.test", "https://faß.test/", DENY_ONLY),
        ("docs.test", "https://docs%2Etest/", DENY_ONLY),
        ("docs.test", "docs.test/a", DENY_ONLY),
        ("docs.test", "https://[docs.test/", DENY_ONLY),
    ],
)
def test_host_condition_rejects_lookalike_hosts(host, url, expected):
    assert evaluate_condition({"host": host}, url) == expected


@given(st.text("ab.:@/\\#?%[] 1ß", max_size=12))
def test_parse_host_agrees_with_httpx(rest):
    url = f"https://{rest}"
    try:
        httpx_host = httpx.URL(url).raw_host.decode().rstrip(".")
    except httpx.InvalidURL, ValueError:
        return
    assert parse_host(url) in ("", httpx_host)


@given(st.text(st.characters(codec="utf-8"), max_size=20), st.sampled_from(["", "path", "command"]))
def test_allow_match_implies_deny_match(value, value_format):
    for raw_condition in (
        {"glob": "*a*"},
        {"pattern": "a"},
        {"under": "."},
        {"host": "*"},
        {"equals": 1},
    ):
        assert evaluate_condition(raw_condition, value, value_format, "/nowhere") != (True, False)


@pytest.mark.parametrize(
    ("raw_condition", "expected_error"),
    [
        ({}, "exactly one"),
        ({"glob": "a", "equals": "a"}, "exactly one"),
        ({"glob": None}, "exactly one"),
        ({"pattern": "("}, "invalid regular expression"),
        ({"host": "https://docs.test"}, "must be a host name"),
        ({"host": "docs.test:443"}, "must be a host name"),
        ({"host": "bücher.test"}, "xn--"),
    ],
)
def test_invalid_condition_raises_validation_error(raw_condition, expected_error):
    with pytest.raises(ValidationError, match=expected_error):
        Condition(**raw_condition)


@pytest.mark.parametrize("operator", ["equals", "glob", "pattern", "under"])
def test_deny_matches_path_in_other_unicode_form(operator):
    composed, decomposed = "/caf\u00e9", "/cafe\u0301"
    assert evaluate_condition({operator: composed}, decomposed, "path") == DENY_ONLY
    assert evaluate_condition({operator: decomposed}, composed, "path") == DENY_ONLY
