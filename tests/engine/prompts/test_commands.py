import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.chat import Chat
from hookbench.engine.errors import UsageError
from hookbench.engine.prompts.commands import SlashCommands, format_usage
from hookbench.engine.prompts.loader import FunctionFiles, load_function
from hookbench.engine.settings import ChatSetup
from tests.support.server import make_text_response


def make_function(full_name, template, **defaults):
    plugin, name = full_name.split(".")
    files = FunctionFiles(plugin, Path(name, "skprompt.txt"), Path(name, "config.json"))
    inputs = [{"name": name, "default": value} for name, value in defaults.items()]
    return load_function(files, template, json.dumps({"input_variables": inputs})).function


TRANSLATE = make_function("Writing.Translate", "{{$language}} {{$input}}", language="English")
COMMANDS = SlashCommands(
    [
        TRANSLATE,
        make_function("Writing.Reply", "{{$style}} {{$email}} {{$to}}", style="warm"),
        make_function("My Mail.Reply", "Nothing to fill in"),
        make_function("Code.Mistranslation", "{{$code}}"),
    ]
)


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("/Writing.Translate language=French a b", {"language": "French", "input": "a b"}),
        ("/translate\nit's\n  x=1 \n", {"input": "it's\n  x=1 \n"}),
        ("/translate x=1 solve", {"input": "x=1 solve"}),
        ('/translate LANGUAGE="Old \\"N\\"" input=', {"language": 'Old "N"', "input": ""}),
        ("/writing.reply to=Ada Thanks!", {"to": "Ada", "email": "Thanks!"}),
        ("/writing.reply email=Hi Ada", {"email": "Hi", "to": "Ada"}),
        ("/My_Mail.Reply ", {}),
    ],
)
def test_command_parses_named_arguments_then_text(line, arguments):
    assert COMMANDS.parse_invocation(line).arguments == arguments


@pytest.mark.parametrize("line", ["Hi", "/", "/shrug ok", "/etc/a.conf?", " /Writing.Translate a"])
def test_other_lines_are_ordinary_messages(line):
    assert COMMANDS.parse_invocation(line) is None


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("/Writing.Translat a", 'Did you mean "Writing.Translate"'),
        ("/notes.md is gone", "put a space before it"),
        ("/reply", "could mean Writing.Reply or My_Mail.Reply"),
        ("/translate langauge=French a", 'Did you mean "language"'),
        ("/translate language=a Language=b c", "given twice"),
        ("/translate language='Old Norse a", "must be closed"),
        ("/translate", "needs a value for input. Write: /Writing.Translate"),
        ("/My_Mail.Reply a", "no input left for the text"),
    ],
)
def test_invalid_command_raises_usage_error(line, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        COMMANDS.parse_invocation(line)


@given(st.text())
def test_command_text_is_passed_verbatim(text):
    assert COMMANDS.parse_invocation(f"/translate !{text}").arguments == {"input": f"!{text}"}


def test_prefix_matches_are_listed_first():
    assert [f.name for f in COMMANDS.find_matches("TRANS")] == ["Translate", "Mistranslation"]
    assert len(COMMANDS.find_matches()) == 4
    assert format_usage(TRANSLATE) == "/Writing.Translate [language=…] <input>"


async def test_user_library_prompt_runs_as_command(workbench, home, server):
    (directory := home.prompts / "Mine" / "Shout").mkdir(parents=True)
    (directory / "skprompt.txt").write_text("Say {{text.uppercase $input}}")
    server.queue_responses(make_text_response("Done"))
    setup = ChatSetup(model="compatible:m", base_url=server.url)
    async with Chat(workbench, Chat.create(workbench, setup)) as chat:
        result = await chat.send(
            workbench.tool_registry.load_commands().parse_invocation("/Mine.Shout hi")
        )
    assert result.text == "Done"
    assert server.requests[0]["messages"] == [{"role": "user", "content": "Say HI"}]
