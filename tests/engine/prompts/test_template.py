import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import PromptError
from hookbench.engine.prompts.template import KernelTemplate
from hookbench.engine.tools.base import Tool
from tests.support.prompt_corpus import TEMPLATE_ARGUMENTS, TEMPLATE_CASES

VALUES = {"input": " fern ", "Name": "Ada", "n": "2", "block": "{{$name}}"}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("Hello {{$name}}, {{ $NAME\n}}", "Hello Ada, Ada"),
        ("[{{$missing}}]", "[]"),
        ("{{$block}}", "{{$name}}"),
        ("{{{$name}}}", "{Ada}"),
        ("{{ {{$name}}", "{{ Ada"),
        ("{{}} {{ }} }} {{$name", "{{}} {{ }} }} {{$name"),
        ("{{'{{'}}x{{\"}}\"}}", "{{x}}"),
        (r"{{'a\'b\\c\d'}}", r"a'b\c\d"),
        ("{{'open}} {{$name}}", "{{'open}} {{$name}}"),
        ("\\{{$name}}", "\\Ada"),
        ("[{{text.trim}}]", "[fern]"),
        ("{{Uppercase $name}}{{$input}}", "ADA fern "),
        ("{{text.uppercase input = 'a=b c'}}", "A=B C"),
        ("{{math.add $n b='0.5'}}", "2.5"),
        ("{{TextPlugin.Uppercase $name}}", "ADA"),
        ("{{text.length '123'}}", "3"),
        ("Mark up <p>this</p> &amp; <message>that</message>\r\n", None),
    ],
)
async def test_plain_template_renders_as_one_user_message(render_prompt, template, text):
    assert await render_prompt(template, VALUES) == [("user", text or template)]


@pytest.mark.parametrize(
    ("block", "expected_error"),
    [
        ("{{$}}", "expected a single variable name"),
        ("{{$a-b}}", "expected a single variable name"),
        ("{{$a $b}}", "expected a single variable name"),
        ('{{"size": 3}}', "use single braces"),
        ("{{#each items}}", "this is Handlebars"),
        ("{{a.b.c}}", "expected \\$variable"),
        ("{{text.trim bare}}", "an argument must be"),
        ("{{text.trim $a $b}}", "only the first argument"),
        ("{{text.trim 'a' input='b'}}", "passes input twice"),
        ("{{time.now 'a'}}", "takes no arguments"),
        ("{{no.such}}", "no function named no.such"),
        ("{{name}}", r"For the variable, write \{\{\$name\}\}"),
        ("{{math.add 'one' b='2'}}", "'one' is not of type 'number'"),
    ],
)
async def test_invalid_block_error_has_line(render_prompt, block, expected_error):
    with pytest.raises(PromptError, match=expected_error) as caught:
        await render_prompt(f"one\r\n{{{{\n$name}}}}\n{block}", VALUES)
    assert caught.value.line == 4


@pytest.mark.parametrize(
    ("schema", "received"),
    [
        ({"type": "integer"}, 2),
        ({"type": ["string", "null"]}, "2"),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, 2),
        ({}, "2"),
    ],
)
async def test_argument_is_coerced_to_parameter_type(render_prompt, schema, received):
    async def echo_repr(args, _):
        return repr(args["x"])

    tool = Tool("t.echo", "", {"properties": {"x": schema}}, "pure", echo_repr)
    assert await render_prompt("{{t.echo '2'}}", tools=[tool]) == [("user", repr(received))]


@given(st.text())
def test_string_literal_round_trips(text):
    quoted = text.replace("\\", "\\\\").replace("'", "\\'")
    assert KernelTemplate(f"{{{{'{quoted}'}}}}").parts == ["", text, ""]


FRAGMENTS = [
    *("{{", "}}", "{", "}", "$a", "$", "'", '"', "\\", " ", "\n", "=", "text.trim", ".", "é"),
    *("<message role='user'>", "</message>", "<text>", "</text>", "<a/>", "<", ">", "&", "&#1;"),
    *("<chat_history>", "</chat_history>", "<![CDATA[", "]]>", "<!--", "-->", "\0", "\ud800"),
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join))
async def test_arbitrary_template_renders_or_raises_prompt_error(render_prompt, template):
    with suppress(PromptError):
        assert await render_prompt(template, {"a": "<&>"})


@pytest.mark.parametrize("piece", ["{", "{{ ", "{{'", "{{$a}}\n", "<message "])
async def test_large_template_renders(render_prompt, piece):
    ((_, text),) = await render_prompt(piece * 50_001, {"a": "x"})
    assert text == piece.replace("{{$a}}", "x") * 50_001


@pytest.mark.parametrize(("template", "expected"), TEMPLATE_CASES)
async def test_corpus_template_renders_as_expected(render_prompt, template, expected):
    if expected is None:
        with pytest.raises(PromptError):
            await render_prompt(template, TEMPLATE_ARGUMENTS)
    else:
        assert await render_prompt(template, TEMPLATE_ARGUMENTS) == expected


@pytest.mark.parametrize("name", ["template-cases.json", "template-cases-divergent.json"])
async def test_rendering_matches_recorded_semantic_kernel_cases(render_prompt, shared_data, name):
    actual, expected = {}, {}
    for case in json.loads((shared_data / name).read_text("utf-8")):
        if "messages" in case:
            expected[case["id"]] = [(m["role"], m["content"]) for m in case["messages"]]
        elif case.get("error"):
            expected[case["id"]] = PromptError
        else:
            continue
        try:
            actual[case["id"]] = await render_prompt(case["template"], case["arguments"])
        except PromptError:
            actual[case["id"]] = PromptError
    assert len(actual) > 30
    assert actual == expected
