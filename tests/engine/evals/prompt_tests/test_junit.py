from pathlib import Path
from xml.etree.ElementTree import fromstring

from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.evals.prompt_tests.assertions import Assertion
from hookbench.engine.evals.prompt_tests.cases import PromptTestCase
from hookbench.engine.evals.prompt_tests.junit import build_junit_report
from hookbench.engine.evals.prompt_tests.results import AssertionResult, Attempt, CaseResult
from hookbench.engine.home import PROMPT_LIBRARY
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.loader import load_library

[FUNCTION] = load_library(PROMPT_LIBRARY / "WritingPlugin" / "Proofread").functions
EQUALS = Assertion("reply", "equals", "a", line=4)
SPECIAL_STRINGS = st.sampled_from(
    ["]]>", "<a>", "&", '"', "\0", "\x1b[2J", "\ud800", "\uffff", "😀"]
)


def make_result(name="c", status="waiting"):
    return CaseResult(FUNCTION, PromptTestCase(name, assertions=(EQUALS,)), "m", status)


def test_report_counts_each_status():
    results = [
        make_result().with_attempt(Attempt(reply="a")),
        make_result().with_attempt(
            Attempt(reply="b", checks=[AssertionResult(EQUALS, "failed", 'Got "b".')])
        ),
        make_result().with_attempt(Attempt(error_message="Denied.", blocked=True)),
        make_result(status="skipped"),
        make_result(status="cancelled"),
    ]
    root = fromstring(
        build_junit_report(results, [Diagnostic(Path("tests.yaml"), 2, "error", "Broken.")])
    )
    suite, files = root
    assert [suite.get(k) for k in ("tests", "failures", "errors", "skipped")] == list("5112")
    assert [root.get(k) for k in ("tests", "failures", "errors")] == list("612")
    assert (suite[1].get("classname"), suite[1].get("name")) == ("WritingPlugin.Proofread", "c [m]")
    assert suite[1].find("failure").get("message") == 'line 4: reply equals "a": Got "b".'
    assert files[0].find("error").get("message") == "Broken."


@given(st.lists(SPECIAL_STRINGS | st.text(max_size=4), max_size=6).map("".join))
def test_report_is_valid_xml_for_any_reply(reply):
    attempt = Attempt(reply=f"<{reply}>", checks=[AssertionResult(EQUALS, "failed", reply)])
    [[case]] = fromstring(build_junit_report([make_result(reply).with_attempt(attempt)]))
    assert [child.tag for child in case] == ["failure", "system-out"]
    assert not reply.isprintable() or case[1].text == f"<{reply}>"


def test_long_reply_is_truncated_with_marker():
    [[[output]]] = fromstring(
        build_junit_report([make_result().with_attempt(Attempt(reply="a" * 150_000))])
    )
    assert output.text.endswith("[50,000 more characters are left out]")
