from html.parser import HTMLParser

from hookbench.engine.errors import ModelError
from hookbench.engine.hooks.approvals import Approved, Denied
from hookbench.engine.messages import Attachment, Message, ToolCall
from hookbench.engine.models.base import Delta
from tests.support.builders import KEY, make_policy, make_rule, make_rules, make_tool
from tests.support.scripted import ScriptedApprover, make_call

MARKUP = """"'></title></pre><img src=//example.invalid/a onerror=alert(1)><script>x</script>&lt;"""


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def get_attribute_values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]


async def test_html_export_escapes_markup_in_every_field(trace_recorder, workspace):
    files = Attachment(MARKUP, MARKUP), Attachment("a", image="https://example.invalid/a.png")
    tool_calls = [
        ToolCall(MARKUP, MARKUP, {MARKUP: MARKUP}),
        make_call("demo.act"),
        make_call(f"no{MARKUP}"),
    ]
    warning_policy = make_policy(
        make_rules(make_rule("warn", message=MARKUP), make_rule("ask", tool="demo.*")), id="p"
    )
    await trace_recorder.run_turns(
        [Delta(MARKUP, MARKUP), *tool_calls],
        ModelError(MARKUP),
        prompt=Message("user", MARKUP, attachments=files),
        system=MARKUP,
        tools=[make_tool(MARKUP, result=MARKUP), make_tool()],
        approver=ScriptedApprover(Denied(MARKUP)),
        policy=warning_policy,
        workspace=workspace / MARKUP,
    )
    trace_recorder.journal.rename_conversation(trace_recorder.conversation_id, MARKUP)
    page = ParsedPage(trace_recorder.save_export("html"))
    assert page.text.count(MARKUP) > 20
    assert not {tag for tag, _ in page.tags} & {"img", "script", "link", "iframe"}
    allowed = {"lang", "charset", "http-equiv", "content", "name", "class", "id", "href"}
    assert {name for _, attrs in page.tags for name in attrs} <= allowed
    assert {href.removeprefix("#") for href in page.get_attribute_values("href")} <= set(
        page.get_attribute_values("id")
    )
    assert "default-src 'none'; style-src 'unsafe-inline'" in page.get_attribute_values("content")


async def test_html_export_shows_messages_and_verdicts(trace_recorder):
    tools = [make_tool("t.read", "read", f"key {KEY}"), make_tool()]
    await trace_recorder.run_turns(
        make_call("t.read"), make_call("demo.act"), "First \u202eanswer", tools=tools
    )
    await trace_recorder.run_turns("Second answer", after="")
    whole, turn = (
        ParsedPage(trace_recorder.save_export("html")).text,
        ParsedPage(trace_recorder.save_export("html", turn=2)).text,
    )
    expected_texts = (
        "Turn 1",
        "masked",
        "- key •••",
        "denied",
        "no approver available",
        "First ⟨U+202E⟩",
        "new branch",
    )
    assert [text for text in expected_texts if text not in whole] == []
    assert ("Second answer" in turn, "First" in turn) == (True, False)


async def test_html_export_writes_system_prompt_once(trace_recorder):
    await trace_recorder.run_turns("One", "Two", turn_count=2, system=(system := "Be kind. " * 99))
    assert ParsedPage(trace_recorder.save_export("html")).text.count(system) == 1


async def test_html_export_shows_an_approved_call_without_a_deny(trace_recorder):
    await trace_recorder.run_turns(
        make_call("demo.act"),
        "Done",
        tools=[make_tool()],
        policy=make_policy(make_rules(make_rule("ask"))),
        approver=ScriptedApprover(Approved()),
    )
    text = ParsedPage(trace_recorder.save_export("html", turn=1)).text
    assert "allow (approved)" in text
    assert "approval required (rule:ask)" in text
    assert ": deny" not in text
