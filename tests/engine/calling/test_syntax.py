import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.calling.syntax import Cursor, write_arguments

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(1 - 2**53, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), VALUES, max_size=4))
def test_any_arguments_are_read_back_as_they_were_written(args):
    assert Cursor(f"{write_arguments(args)})").arguments(()) == args


@pytest.mark.parametrize(
    ("written", "args"),
    [
        ('b=-2.5e3, a="x) \\"y\\"")', {"a": 'x) "y"', "b": -2500.0}),
        ('a: "text", b: 5)', {"a": "text", "b": 5}),
        ("a='it\\'s \"so\"', b=(True, None), )", {"a": 'it\'s "so"', "b": [True, None]}),
        ("1, b={'k': [False]})", {"a": 1, "b": {"k": [False]}}),
        ('"x=1", "y: 2")', {"a": "x=1", "b": "y: 2"}),
        ('\n  a = "two\nlines"\n)', {"a": "two\nlines"}),
    ],
)
def test_arguments_may_be_reordered_unnamed_or_in_python(written, args):
    assert Cursor(written).arguments(["a", "b"]) == args


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("a=hello)", "expected a JSON value.* at `hello\\)`"),
        ("a=1 b=2)", "expected a comma or \\) at `b=2\\)`"),
        ("a=1", "at the end"),
        ("a=1, a=2)", "a is given twice"),
        ("1, 2)", "expected name=value"),
        ("a=1e999)", "too large"),
        ("a=NaN)", "expected a JSON value"),
        ('a="C:\\dir")', "backslash"),
        ("a=__import__('os'))", "expected a JSON value"),
    ],
)
def test_a_mistake_is_named(written, cause):
    with pytest.raises(ValueError, match=cause):
        Cursor(written).arguments(["a"])


@pytest.mark.parametrize(("opener", "closer"), [("[", "]"), ('{"k": ', "}")])
def test_arguments_are_limited_to_128_levels(opener, closer):
    assert Cursor(f"a={opener * 127}1{closer * 127})").arguments(())
    with pytest.raises(ValueError, match="the limit is 128 levels"):
        Cursor(f"a={opener * 128}1{closer * 128})").arguments(())
