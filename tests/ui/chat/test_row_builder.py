import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hookbench.engine.messages import Message
from hookbench.ui.chat.transcript import markdown
from hookbench.ui.chat.transcript.row_builder import StreamingReplyParser, build_message_rows
from hookbench.ui.chat.transcript.rows import CodeRow

BLOCKS = ["# Title\n", "Some *words*.\n", "- a\n- b\n", "```py\nx = 1\n\ny\n```\n", "\n", "\r\n"]
BLOCKS += ["| a | b |\n|---|---|\n| 1 | 2 |\n", "> quote\n", "1. one\n", "- ```\n  a\n  ```\n"]
REPEATING_BLOCKS = {
    "paragraph": ("", "word. "),
    "word": ("", "x"),
    "lines": ("", "line\n"),
    "paragraphs": ("", "A paragraph.\n\n"),
    "list": ("", "1. item\n"),
    "inner list": ("- top\n", "  - item\n"),
    "quote": ("", "> - item\n"),
    "table": ("\n| a | b |\n|--|--:|\n", "| 1 | twenty |\n"),
    "code": ("```py\n", "x = 1\n\n"),
    "line of code": ("```\n", "y"),
    "indented code": ("\n", "    code\n\n"),
    "code in a list": ("1. step\n   ```sh\n", "   ls -l\n"),
}
BLOCKS += [
    f"{start}{unit * (2600 // len(unit))}\n\n```\n```\n"
    for start, unit in REPEATING_BLOCKS.values()
]


def build_rows(text):
    return build_message_rows(Message("assistant", text, id="m"))


def render_html(text):
    return "".join(row.html for row in build_rows(text))


@settings(max_examples=40)
@given(st.lists(st.sampled_from(BLOCKS), max_size=4), st.integers(30, 900))
def test_streaming_parser_matches_single_parse(blocks, chunk_length):
    text = "".join(blocks) + "\n\nThe end."
    parser = StreamingReplyParser("m")
    final_rows = []
    pending_rows = []
    for end in range(chunk_length, len(text) + chunk_length, chunk_length):
        new_rows, pending_rows = parser.parse_next_chunk(text[:end])
        final_rows += new_rows
    assert final_rows + [to_finished_row(row) for row in pending_rows] == build_rows(text)


def to_finished_row(row):
    return CodeRow(row.key, row.language, row.source, row.depth) if type(row) is CodeRow else row


@pytest.mark.parametrize("kind", REPEATING_BLOCKS)
def test_reparse_length_and_row_size_are_bounded(kind, monkeypatch):
    parsed_lengths = []

    def record_parse(source):
        parsed_lengths.append(len(source.text))
        return markdown.parse_blocks(source)

    monkeypatch.setattr("hookbench.ui.chat.transcript.row_builder.parse_blocks", record_parse)
    start, unit = REPEATING_BLOCKS[kind]
    text = start + unit * (20_000 // len(unit))
    parser = StreamingReplyParser("m")
    for end in range(500, len(text), 500):
        parser.parse_next_chunk(text[:end])
    assert max(parsed_lengths) < 3000
    assert max(len(getattr(row, "html", "")) for row in build_rows(text)) < 6000


@pytest.mark.parametrize("kind", REPEATING_BLOCKS)
def test_chunked_parse_matches_single_parse(kind, monkeypatch):
    start, unit = REPEATING_BLOCKS[kind]
    text = start + unit * (10_000 // len(unit))
    expected_rows = build_rows(text)
    monkeypatch.setattr("hookbench.ui.chat.transcript.row_builder._MAX_SINGLE_PARSE_LENGTH", 0)
    assert build_rows(text) == expected_rows


def test_streaming_parser_splits_burst_into_chunks():
    text = "A paragraph.\n\n" * 2000
    parser = StreamingReplyParser("m")
    rows = []
    while parser.parsed_length < len(text):
        final_rows, pending_rows = parser.parse_next_chunk(text)
        assert len(final_rows) < 10
        rows += final_rows
    assert rows + pending_rows == build_rows(text)


def test_streaming_code_row_is_append_only():
    text = "```py\nx = '`'\n\n\ny\n```\n"
    parser = StreamingReplyParser("m")
    previous_source = ""
    for end in range(6, len(text) + 1):
        [row] = parser.parse_next_chunk(text[:end])[1]
        assert row.source.startswith(previous_source)
        previous_source = row.source
    assert previous_source == "x = '`'\n\n\ny"


def test_code_in_list_gets_own_row_and_numbering_continues():
    first, code, second = build_rows("1. Install:\n   ```sh\n   pip install x\n   ```\n1. Run")
    assert (code.language, code.source, code.depth) == ("sh", "pip install x", 1)
    assert ">1.\t<" in first.html
    assert ">2.\t<" in second.html


def test_split_table_has_one_header_and_equal_widths():
    rows = build_rows(
        "| n | words |\n|--:|--|\n" + "".join(f"| {n} | some text |\n" for n in range(200))
    )
    assert len(rows) > 3
    assert sum(row.html.count("<tr>") for row in rows) == 201
    assert sum("<th" in row.html for row in rows) == 1
    assert all("<td align=right width='31%'>" in row.html for row in rows)


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("<img src=x> <b>hi</b>", "<p>&lt;img src=x&gt; &lt;b&gt;hi&lt;/b&gt;</p>\n"),
        ("![<i>](http://a.test/i)", '<p><a href="http://a.test/i">[image: &lt;i&gt;]</a></p>\n'),
        ("[x](file:///etc/passwd)", "<p>[x](file:///etc/passwd)</p>\n"),
        ("[x]\n\n[x]: http://a.test", '<p><a href="http://a.test">x</a></p>\n'),
        ("(http://a.test/b).", '<p>(<a href="http://a.test/b">http://a.test/b</a>).</p>\n'),
        ("[http://a.test](http://b.test)", '<p><a href="http://b.test">http://a.test</a></p>\n'),
    ],
)
def test_renderer_escapes_html_and_loads_no_resources(text, html):
    assert render_html(text) == html
