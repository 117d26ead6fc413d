"""Linter cases with one problem each: (template, config, text of the span, part of the message)."""


def make_user_message(content):
    return f'<message role="user">{content}</message>'


def make_inputs_config(*names, **fields):
    return {"input_variables": [{"name": name} | fields for name in names]}


def make_settings_config(**values):
    return {"execution_settings": {"default": values}}


INPUT_A = make_inputs_config("a")
SYSTEM_MESSAGE = '<message role="system">Rules</message>'
ERROR_CASES = [
    ("é {{text.uper $a}}", INPUT_A, "text.uper", 'Did you mean "text.uppercase"?'),
    ("{{$a}} {{a}}", INPUT_A, "a", "For a variable, write {{$a}}."),
    ("{{time.now 'x'}}", {}, "{{time.now 'x'}}", "takes no arguments"),
    ("{{Plugin.Function}}", {}, "{{Plugin.Function}}", "calls itself"),
    ('As {{"a": 1}}', {}, '{{"a": 1}}', "use single braces"),
    (make_user_message("🚢 {{$a}} R&D"), INPUT_A, "&", "& must be written &amp;"),
    *(
        (make_user_message(text), {}, "&", "must be written &amp;")
        for text in ("Q&A.", "a&b-c: d", "R&é ")
    ),
    (make_user_message("In <steps>"), {}, "<", "<steps> is never closed"),
    (make_user_message("\x1b"), {}, "\x1b", "U+001B"),
    ('<message role="usr">x</message>', {}, '<message role="usr">', 'Did you mean "user"?'),
    (make_user_message("<audio>x</audio>"), {}, "<audio>", "not supported"),
    (make_user_message("<image>a.png</image>"), {}, "<image>", "needs an http"),
    ("{{#each a}}", INPUT_A, "{{#each a}}", "this is Handlebars"),
    ("{{no-such 1}}", {"template_format": "handlebars"}, "no-such", "no function named"),
    (
        "Hi",
        make_settings_config(function_choice_behavior={"type": "none", "functions": ["math.ad"]}),
        "math.ad",
        'Did you mean "math.add"?',
    ),
]
WARNING_CASES = [
    (
        "{{$city}} {{$cty}}",
        make_inputs_config("city"),
        "$cty",
        'not declared. Did you mean "city"?',
    ),
    ("{{$a}}", make_inputs_config("a", "b"), "b", "never used"),
    ("Hi {{$a}, bye", {}, "{{$a", "sent as text"),
    ("Hi {$a}", {}, "{$a", "sent as text"),
    ("{{text.trim $a inpt=$a}}", INPUT_A, "{{text.trim $a inpt=$a}}", 'Did you mean "input"?'),
    ("{{math.add $a}}", INPUT_A, "{{math.add $a}}", 'needs "b"'),
    ("Hi", {"descripton": "x"}, "descripton", 'Did you mean "description"?'),
    (make_user_message(make_user_message("x")), {}, '<message role="user">', "inside another"),
]
DOTNET_CASES = [
    ("{{text.trim input='a=b'}}", {}, "input='a=b'", "rejects ="),
    (
        SYSTEM_MESSAGE + "\n Loose \n" + make_user_message("x"),
        {},
        "Loose",
        "drops text outside",
    ),
    (make_user_message("a <text>b</text>"), {}, "a", "drops text beside parts"),
    (make_user_message("a <![CDATA[b]]>"), {}, "<![CDATA[", "sends the CDATA delimiters"),
    (
        f"<chat_history>{make_user_message('x')}</chat_history>",
        {},
        "<chat_history>",
        "does not support",
    ),
    ("{{$a}}", make_inputs_config("a", is_required="false"), "is_required", "only true or false"),
    ("{{$a}}", make_inputs_config("a", json_schema="int"), "json_schema", "not valid JSON"),
    ("Hi", make_settings_config(service_id="other"), "service_id", 'needs this to be "default"'),
    (
        "Hi",
        make_settings_config(function_choice_behavior="auto"),
        "function_choice_behavior",
        "an object",
    ),
    ("Hi", {"template_format": "jinja2"}, "template_format", "has no jinja2"),
    ("{{$a}}", {"template_format": "handlebars"}, "{{$a", "without the $"),
    ("{{json (range 2)}}", {"template_format": "handlebars"}, "range", "includes the end"),
]
PYTHON_CASES = [
    ("{{$A}}", INPUT_A, "$A", "is case-sensitive"),
    ("{{text.trim input='a b'}}", {}, "input='a b'", "rejects a named string"),
    ("{{text.trim input = $a}}", INPUT_A, "input = $a", "rejects spaces"),
    ("Use &lt; here", {}, "&lt;", "decodes this reference"),
    ("Read <doc>x</doc>", {}, "<doc>", "drops the whitespace"),
    (make_user_message("a <!-- b --> c"), {}, "<!--", "removes comments"),
    (SYSTEM_MESSAGE, {}, '<message role="system">', "lone system message"),
    ('<message role="User">x</message>', {}, '<message role="User">', "in lower case"),
    (make_user_message("<image>https://a.example/b</image>"), {}, "<image>", "attribute uri"),
    ("Hi", '{"description": "x",\n}', ",", "trailing commas"),
    ("Hi", {"Description": "x"}, "Description", 'Write "description"'),
    ("Hi", {"completion": {"seed": 1}}, "completion", 'Use "execution_settings"'),
    ("Hi", {"execution_settings": [{"seed": 1}]}, "execution_settings", "settings by service"),
    ("Hi", {"execution_settings": {"big": {}}}, "execution_settings", 'With no "default"'),
    (
        "{{$a}}",
        {"input": {"parameters": [{"name": "a", "defaultValue": "b"}]}},
        "input",
        "no longer",
    ),
    ("{{$a}}", make_inputs_config("a", defaultValue="b"), "defaultValue", 'Write "default"'),
    ("{{$a}}", make_inputs_config("a", default=2), "default", "not in quotes"),
    ("{{$a}}", make_inputs_config("a", json_schema={}), "json_schema", "not in quotes"),
    ("Hi", make_settings_config(temperature=3), "temperature", "only 0 to 2"),
    (
        "Hi",
        make_settings_config(response_format="json_object"),
        "response_format",
        "needs an object here",
    ),
    ("Hi", make_settings_config(maxTokens=3), "maxTokens", 'Write "max_tokens"'),
    ("Hi", make_settings_config(stop_sequences=["x"]), "stop_sequences", 'reads only "stop"'),
    ("Hi", make_settings_config(chat_system_prompt="x"), "chat_system_prompt", "ignores this"),
    ("Hi", {"template_format": "liquid"}, "template_format", "has no liquid"),
]
"""What Semantic Kernel for Python rejects or misreads. A test confirms each with that package."""

VALID_CASES = [
    ("It costs {$5} & {{'{{$a'}} <3 {{$a}}", INPUT_A),
    ("{{text.trim}} {{math.add $input b='1'}}", make_inputs_config("input", default="2")),
    (
        SYSTEM_MESSAGE
        + "\n<!-- Note -->\n"
        + make_user_message("<![CDATA[<b>&]]>")
        + make_user_message("<i>{{$a}}</i> &amp;"),
        INPUT_A,
    ),
    (make_user_message("<text>{{$a}}</text>\n<image>data:image/png;base64,AAAA</image>"), INPUT_A),
    ("Hi", make_settings_config(temperature=0.5, max_tokens=9, stop=["x"], stop_sequences=["x"])),
    (
        "{{#if a}}" + make_user_message("{{a}}") + "{{/if}}",
        INPUT_A | {"template_format": "handlebars"},
    ),
]
