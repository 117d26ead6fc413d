from dataclasses import replace

import pytest

from hookbench.engine.errors import ModelError
from hookbench.engine.models.discovery import discover_models
from hookbench.engine.models.registry.profiles import STARTER_PROFILE, Profile, resolve_profile
from hookbench.engine.models.registry.providers import PROVIDERS
from tests.engine.models.helpers import make_json_response, request_reply
from tests.support.server import ChatServer, make_error_response, make_text_response


@pytest.fixture
def mock_vendor(server, monkeypatch):
    """Make the mock server Mistral's default base URL."""
    monkeypatch.setitem(PROVIDERS, "mistral", replace(PROVIDERS["mistral"], base_url=server.url))


async def get_sent_authorization(workbench, server, profile):
    server.queue_responses(make_text_response("Ok"))
    async with workbench.models.acquire_model(profile) as model:
        await request_reply(model)
    return server.headers[-1]["Authorization"]


async def test_vendor_key_is_sent_only_to_vendor_url(workbench, server, mock_vendor, monkeypatch):
    monkeypatch.setenv("MISTRAL_API_KEY", "vendor\n")
    assert (
        await get_sent_authorization(workbench, server, resolve_profile("mistral:m", []))
        == "Bearer vendor"
    )
    with ChatServer() as other:
        other_profile = resolve_profile("mistral:m", [], other.url)
        assert await get_sent_authorization(workbench, other, other_profile) is None
        monkeypatch.setenv("HOOKBENCH_API_KEY", "own")
        assert await get_sent_authorization(workbench, other, other_profile) == "Bearer own"


async def test_saved_key_is_sent_only_to_its_url(workbench, server):
    await workbench.save_profile(
        Profile(name="p", kind="vllm", model="m", base_url=server.url), "saved"
    )
    saved = workbench.settings.read().profiles
    assert (
        await get_sent_authorization(workbench, server, resolve_profile("p", saved))
        == "Bearer saved"
    )
    with ChatServer() as other:
        assert (
            await get_sent_authorization(workbench, other, resolve_profile("p", saved, other.url))
            is None
        )


async def test_missing_key_error_names_variable(workbench, mock_vendor):
    with pytest.raises(ModelError, match=r"Mistral needs a key\. Set MISTRAL_API_KEY"):
        await workbench.models.check_connection(resolve_profile("mistral:m", []))


@pytest.mark.parametrize(
    ("listing", "summary"),
    [
        (
            make_json_response({"data": [{"id": "m", "max_model_len": 4096}]}),
            "It is ready. Context window: 4,096",
        ),
        (
            make_json_response({"data": [{"id": "other"}]}),
            "The server is reachable, but does not list 'm'.",
        ),
        (make_error_response(404, "No"), "The server did not list its models"),
    ],
)
async def test_connection_check_summarizes_result(workbench, server, listing, summary):
    server.routes["/v1/models"] = listing
    test_result = await workbench.models.check_connection(resolve_profile("vllm:m", [], server.url))
    assert test_result.summary.startswith(summary)
    assert server.requests == []


@pytest.mark.parametrize(("kind", "path"), [("groq", "/v1/models"), ("openrouter", "/v1/key")])
async def test_connection_check_detects_invalid_key(workbench, server, kind, path):
    server.routes = {
        "/v1/models": make_json_response({"data": [{"id": "m"}]}),
        path: make_error_response(401, "Wrong"),
    }
    with pytest.raises(ModelError, match="refused the key"):
        await workbench.models.check_connection(
            resolve_profile(f"{kind}:m", [], server.url), "typed"
        )


async def test_list_models_strips_gemini_prefix(workbench, server):
    server.routes["/v1/models"] = make_json_response(
        {"data": [{"id": "models/a"}, {"id": "models/b"}]}
    )
    assert await workbench.models.list_models(resolve_profile("gemini:?", [], server.url)) == [
        "a",
        "b",
    ]


async def test_discovery_orders_servers_keys_download_starter(server, closed_port_url, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "set")
    server.routes["/api/tags"] = make_json_response(
        {"models": [{"name": "x-embed"}, {"name": "qwen:latest"}]}
    )
    servers = [("vllm", closed_port_url), ("lmstudio", server.url), ("ollama", server.url)]
    running, key, download, starter = suggestions = await discover_models(servers, 16 << 30)
    assert [suggestion.source for suggestion in suggestions] == [
        "server",
        "key",
        "download",
        "starter",
    ]
    assert (running.profile.kind, running.profile.model, running.model_names) == (
        "ollama",
        "qwen",
        ["qwen"],
    )
    assert (key.profile.kind, key.profile.key_env) == ("anthropic", "ANTHROPIC_API_KEY")
    assert download.profile.is_on_hub and starter.profile == STARTER_PROFILE


@pytest.mark.parametrize(
    ("gibibytes", "names"),
    [(3.8, []), (7.6, ["Qwen3.5-4B"]), (15.3, ["Qwen3.5-9B"]), (31, ["Qwen3.6-35B-A3B"])],
)
async def test_suggested_download_fits_memory(gibibytes, names):
    *downloads, _ = await discover_models([], memory := int(gibibytes * 2**30))
    assert [suggestion.title for suggestion in downloads] == names
    assert all(
        suggestion.download_bytes < memory * 0.7 and suggestion.profile.is_on_hub
        for suggestion in downloads
    )
