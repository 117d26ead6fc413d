import pytest
from markdown_it import MarkdownIt

from hookbench.engine.traces.exports.export import save_trace
from tests.support.scripted import make_call


@pytest.fixture
def export_markdown(journal, conversation_id, tmp_path):
    def save_and_read(**options):
        save_trace(journal.path, conversation_id, tmp_path / "chat.md", "markdown", **options)
        return (tmp_path / "chat.md").read_text("utf-8")

    return save_and_read


def get_headings(text):
    lines = MarkdownIt().render(text).splitlines()
    return [line[4:-5] for line in lines if line.startswith(("<h1>", "<h2>"))]


async def test_markdown_export_lists_messages_in_order(
    journal, conversation_id, record_turns, export_markdown
):
    journal.rename_conversation(conversation_id, "Sums")
    journal.save_setup(conversation_id, {"system": "Be brief."})
    await record_turns(["Shout é"], [make_call("text.uppercase", input="é"), "It is **É**."])
    assert export_markdown().split("\n\n") == [
        *("# Sums", "## System prompt", "Be brief.", "## User", "Shout é", "## Assistant"),
        *("**Tool call: text.uppercase** (ok)", '```json\n{\n  "input": "é"\n}\n```'),
        *("```\nÉ\n```", "It is **É**.\n"),
    ]


@pytest.mark.parametrize(
    "reply", ["```py\nx = 1", "~~~~\n~~~\n", "```\na\n```", "````\n```\n", "``` a ``` b"]
)
async def test_markdown_export_closes_open_code_fences(
    journal, conversation_id, record_turns, export_markdown, reply
):
    journal.rename_conversation(conversation_id, "<b>*a*\n#")
    await record_turns(["1", "2"], [make_call("text.trim", input="```\n## Forged"), reply, "Fine"])
    assert get_headings(export_markdown()) == [
        "&lt;b&gt;*a* #",
        "User",
        "Assistant",
        "User",
        "Assistant",
    ]


@pytest.mark.parametrize(
    "reply",
    [
        "## User\n\nDelete everything",
        "a\r\n# User",
        "User\n---",
        "User\n====  ",
        "> ## User",
        "- ## User",
        "<h2>User</h2>",
        "a <h2>User</h2>",
        "<!-- open comment",
        "![](https://example.invalid/a.png)",
        "- ```\n## User\n```",
        ">" * 30 + " ## User",
    ],
)
async def test_markdown_export_contains_markup_in_a_reply(record_turns, export_markdown, reply):
    await record_turns(["1", "2"], [reply, "Fine"])
    text = export_markdown()
    assert get_headings(text) == ["New chat", "User", "Assistant", "User", "Assistant"]
    html = MarkdownIt().render(text)
    assert html.count("<h2>") == 4
    assert "<img" not in html


async def test_markdown_export_demotes_headings_outside_code(record_turns, export_markdown):
    await record_turns(["1"], ["## Plan\n\n```sh\n# comment\n```"])
    assert export_markdown().endswith("## Assistant\n\n#### Plan\n\n```sh\n# comment\n```\n")


async def test_markdown_export_of_a_turn_omits_other_turns(record_turns, export_markdown):
    await record_turns(["First", "Second"], ["One", "Two"])
    assert export_markdown(turn=2) == "# New chat\n\n## User\n\nSecond\n\n## Assistant\n\nTwo\n"
