import pytest

from hookbench.engine.evals.fitness.cases import FitnessCase
from hookbench.engine.evals.fitness.scoring import ModeScore, Ratio, Trial, select_best_mode
from hookbench.engine.messages import Usage
from tests.support.calling import make_tool_definition, make_user_message
from tests.support.scripted import make_call

TOOLS = [make_tool_definition("f", v_={}, n_="integer"), make_tool_definition("g")]


def make_trial(expected, *calls, usage=None, error_message=""):
    return Trial(
        FitnessCase("c", [make_user_message("Go")], TOOLS, expected),
        calls,
        usage,
        2.0,
        error_message,
    )


@pytest.mark.parametrize(
    ("allowed", "args", "is_correct"),
    [
        ([5.0], {"v": 5}, True),
        (["New York, NY"], {"v": "new york ny"}, True),
        (["", 3], {}, True),
        ([[1, "A"]], {"v": [1, "a"]}, True),
        ([{"x": [1, 2], "y": [""]}], {"v": {"x": 2}}, True),
        ([5], {}, False),
        ([5], {"v": "5"}, False),
        ([1], {"v": True}, False),
        ([5], {"v": 5, "n": 1}, False),
        ([[1, 2]], {"v": [2, 1]}, False),
        ([[1, 2]], {"v": [1]}, False),
        ([{"x": [1]}], {"v": {"x": 2}}, False),
    ],
)
def test_argument_is_correct_if_it_matches_allowed_value(allowed, args, is_correct):
    assert make_trial([{"f": {"v": allowed}}], make_call("f", **args)).is_correct is is_correct


def test_calls_match_one_to_one_in_any_order():
    expected = [{"f": {"v": [1, 2]}}, {"f": {"v": [1]}}]
    assert make_trial(expected, make_call("f", v=1), make_call("f", v=2)).is_correct
    assert not make_trial(expected, make_call("f", v=2), make_call("f", v=2)).is_correct
    assert not make_trial(expected, make_call("f", v=1)).is_correct
    assert not make_trial(expected, make_call("f", v=1), make_call("g")).is_correct


def test_score_separates_calls_refusals_and_failures():
    expected_calls = [{"g": {}}]
    trials = [
        make_trial(expected_calls, make_call("g"), usage=Usage(90, 10)),
        make_trial(expected_calls, make_call("f", n="x"), make_call("h"), usage=Usage(40, 10)),
        make_trial([]),
        make_trial([], error_message="No answer."),
        make_trial(None, make_call("g")),
    ]
    assert ModeScore.from_trials("text", trials) == ModeScore(
        "text", Ratio(2, 4), Ratio(1, 2), Ratio(1, 2), 1, 75, 2
    )
    assert (str(Ratio(1, 3)), str(Ratio(0, 0))) == ("1/3 (33%)", "-")


def test_best_mode_is_first_top_score_with_correct_call():
    def make_score(mode, calls, refusals):
        return ModeScore(mode, Ratio(0, 0), Ratio(calls, 9), Ratio(refusals, 9), 0, None, 1)

    no_calls = make_score("native", 0, 9)
    assert (
        select_best_mode([no_calls, make_score("constrained", 3, 2), make_score("text", 4, 1)])
        == "constrained"
    )
    assert select_best_mode([no_calls]) is None
