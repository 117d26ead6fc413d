import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.tools.documents.html_to_text import convert_html_to_text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title>T</title><style>p{}</style><p>a\n  <b>b</b><br>c</p>", "T\na b\nc"),
        ("<pre>a\n  b</pre><ul><li>x<li>y</ul>", "a\n  b\nx\ny"),
        ("<table><tr><td>1</td><td>2</td></tr></table>", "1\t2"),
        ("<svg/><!-- no --><![odd]>AT&T", "AT&T"),
    ],
)
def test_conversion_returns_visible_text(html, text):
    assert convert_html_to_text(html) == text


@given(st.lists(st.sampled_from([*"<>![]-/&#;?'\"= ax", "CDATA", "script"])).map("".join))
def test_conversion_keeps_text_before_malformed_markup(tail):
    assert convert_html_to_text(f"<p>kept</p>{tail}").startswith("kept")


@pytest.mark.parametrize("unit", ["<a ", "<a a='", "<!--", "</", "<?", "<a", "<![", "<a/"])
def test_conversion_handles_many_unclosed_tags(unit):
    assert convert_html_to_text("<p>kept</p>" + unit * 100_000) == "kept"
