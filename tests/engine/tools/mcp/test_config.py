import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import FileError, ToolError
from hookbench.engine.tools.mcp.config import McpConfig, expand_variables, parse_server_configs

SERVER_ENTRY = '"t": {"command": "uvx", "args": ["x", 80], "env": {"ON": true}}'


def parse_configs(text):
    return parse_server_configs(text, Path("mcp.json"))


@pytest.mark.parametrize(
    "template",
    [
        '{"mcpServers": {%s}}',
        '{"theme": "dark", "McpServers": {%s}}',
        '{"inputs": [], "servers": {%s}}',
        '{"mcp": {"servers": {%s}}}',
        '{\r\n // Mine\r\n "mcpServers": {%s,},\r\n}',
        '"mcpServers": {%s}',
        "{%s}",
        "```json\n{%s}\n```",
        "  %s,",
    ],
)
def test_parser_accepts_common_config_layouts(template):
    assert parse_configs(template % SERVER_ENTRY) == {
        "t": McpConfig(command="uvx", args=["x", "80"], env={"ON": "true"})
    }


def test_parser_accepts_server_named_like_wrapper_key():
    assert list(parse_configs('{"mcpServers": {"mcp": {"command": "x"}}}')) == ["mcp"]


@pytest.mark.parametrize(
    ("raw_config", "uses_sse"),
    [
        ({"url": "https://a.test/mcp", "headers": None}, False),
        ({"serverUrl": "https://a.test/mcp", "type": "streamableHttp"}, False),
        ({"httpUrl": "https://a.test/sse", "type": "streamable-http"}, False),
        ({"url": "https://a.test/mcp", "transport": "streamable_http"}, False),
        ({"url": "https://a.test/mcp", "transport": "SSE"}, True),
        ({"url": "https://a.test/sse?a=1"}, True),
    ],
)
def test_parser_accepts_transport_aliases(raw_config, uses_sse):
    config = parse_configs(json.dumps({"t": raw_config}))["t"]
    assert (config.url[:15], config.uses_sse, config.ignored_keys) == (
        "https://a.test/",
        uses_sse,
        [],
    )


def test_config_lists_unknown_keys_as_ignored():
    assert parse_configs('{"t": {"command": "x", "autoApprove": ["a"]}}')["t"].ignored_keys == [
        "autoApprove"
    ]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "not valid JSON"),
        ("[]", "expected"),
        ('{"command": "uvx"}', "expected"),
        ('{"mcpServers": {"t": {}}}', "/mcpServers/t: give either a command or a url"),
        ('{"t": {"url": "a.test"}}', "must start with http"),
        ('{"t": {"command": "x", "args": "a b"}}', "/t/args: .* list"),
        ('{"t": {"command": "x"}, "t": {"command": "y"}}', "two different values"),
    ],
)
def test_parser_error_includes_json_pointer(text, expected_error):
    with pytest.raises(FileError, match=expected_error):
        parse_configs(text)


CONFIG_KEYS = st.sampled_from(
    ["mcp", "servers", "command", "url", "args", "env", "type", "timeout"]
)


@given(
    st.recursive(
        st.none() | st.integers() | CONFIG_KEYS,
        lambda v: st.lists(v) | st.dictionaries(CONFIG_KEYS, v),
        max_leaves=8,
    )
)
def test_parser_returns_valid_configs_or_raises_file_error(document):
    with suppress(FileError):
        assert all(
            config.command or config.url for config in parse_configs(json.dumps(document)).values()
        )


def test_expand_variables_reads_environment(monkeypatch):
    monkeypatch.setenv("HB_A", "${HB_B}")
    monkeypatch.setenv("HB_EMPTY", "")
    assert (
        expand_variables("${HB_A} ${env:HB_A} ${HB_B:-b} ${HB_EMPTY:-e} $HB_A")
        == "${HB_B} ${HB_B} b e $HB_A"
    )
    with pytest.raises(ToolError, match="HB_B is not set"):
        expand_variables("${HB_B}")
    with pytest.raises(ToolError, match=r"input:api-key\} is not supported"):
        expand_variables("${input:api-key}")
