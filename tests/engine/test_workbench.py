import keyring
import keyring.backends.fail
import pytest

from hookbench.bootstrap import open_workbench
from hookbench.engine.errors import ToolError
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.settings import Preset
from hookbench.engine.tools.mcp.config import McpConfig

SECRET = "plain" + "wordsonly"
URL = "https://a.test/mcp"


def make_profile(name, url="https://a.test/v1"):
    return Profile(name=name, kind="compatible", model="m", base_url=url)


async def test_endpoint_key_is_stored_while_any_profile_uses_it(workbench, system_keychain):
    assert await workbench.save_profile(make_profile("one"), SECRET)
    await workbench.save_profile(make_profile("two"), SECRET)
    assert SECRET not in workbench.home.settings.read_text()
    await workbench.remove_profile(workbench.settings.read().profiles[1])
    assert system_keychain.passwords == {("hookbench", "https://a.test/v1"): SECRET}
    await workbench.save_profile(make_profile("moved", "https://b.test/v1"), previous_name="one")
    settings = workbench.settings.read()
    assert (settings.model, [p.name for p in settings.profiles]) == ("moved", ["moved"])
    assert system_keychain.passwords == {}


@pytest.mark.parametrize(
    "raw_config",
    [
        {"command": "x", "env": {"SERVICE_API_KEY": SECRET, "MODE": "fast"}},
        {"command": "x", "env": {"AWS_SECRET_ACCESS_KEY": f"/{SECRET}"}},
        {"command": "x", "env": {"HEADERS": f'{{"Authorization": "Bearer {SECRET}"}}'}},
        {"command": "x", "args": ["--token", SECRET]},
        {"command": "x", "args": [f"--api-key={SECRET}"]},
        {"command": "x", "args": ["-e", f"GITHUB_PAT={SECRET}"]},
        {"command": "x", "args": ["--header", f"Authorization:Bearer {SECRET}"]},
        {"command": "x", "args": [f"postgres://app:{SECRET}@db/app"]},
        {"url": URL, "headers": {"Authorization": f"Bearer {SECRET}"}},
        {"url": f"{URL}?profile=a&apiKey={SECRET}"},
        {"url": f"https://me:{SECRET}@a.test/mcp"},
        {"url": f"https://a.test/sk-{SECRET}0123456789/mcp"},
    ],
    ids=range(12),
)
async def test_mcp_secret_stays_in_keychain_until_server_is_removed(
    home, system_keychain, raw_config
):
    config = McpConfig(**raw_config)
    async with open_workbench(home) as workbench:
        assert await workbench.add_mcp_servers({"s": config})
    assert SECRET not in home.settings.read_text()
    assert not any(SECRET in name for _, name in system_keychain.passwords)
    async with open_workbench(home) as workbench:
        stored = workbench.settings.read().mcp_servers["s"]
        assert (
            workbench.tool_registry.mcp.secrets.resolve_config("s", stored).model_dump()
            == config.model_dump()
        )
        await workbench.add_mcp_servers({"s": stored})
        assert (
            workbench.tool_registry.mcp.secrets.resolve_config("s", stored).model_dump()
            == config.model_dump()
        )
        await workbench.remove_mcp_server("s")
        assert workbench.settings.read().mcp_servers == workbench.tool_registry.mcp.servers == {}
    assert not any(SECRET in value for value in system_keychain.passwords.values())


async def test_non_secret_mcp_values_stay_in_settings(workbench, system_keychain, tmp_path):
    env = {"AUTH_MODE": "disabled", "GIT_AUTHOR_NAME": "Jonathan", "USE_AUTH": "true"}
    env |= {"API_KEY": "${MY_KEY}", "CREDENTIALS": str(tmp_path)}
    config = McpConfig(
        command="x", env=env, args=["--no-auth", "--verbose", "token-server", "stdio"]
    )
    await workbench.add_mcp_servers({"s": config})
    assert workbench.settings.read().mcp_servers["s"].model_dump() == config.model_dump()
    assert system_keychain.passwords == {}


async def test_mcp_secret_under_ignored_key_is_not_saved(workbench):
    await workbench.add_mcp_servers(
        {"s": McpConfig(url=URL, oauth={"clientSecret": SECRET}, token=SECRET)}
    )
    assert SECRET not in workbench.home.settings.read_text()
    assert workbench.settings.read().mcp_servers["s"].ignored_keys == ["oauth", "token"]


async def test_mcp_secret_is_not_resolved_for_other_host(workbench):
    await workbench.add_mcp_servers({"s": McpConfig(url=URL, headers={"X-Key": SECRET})})
    moved = (
        workbench.settings.read().mcp_servers["s"].model_copy(update={"url": "https://b.test/mcp"})
    )
    with pytest.raises(ToolError, match="not in the keychain"):
        workbench.tool_registry.mcp.secrets.resolve_config("s", moved)


async def test_readding_mcp_server_restarts_it_with_new_secrets(workbench, system_keychain):
    servers = []
    for env in ({"A_KEY": "first"}, {"A_KEY": "second"}, {"B_KEY": "third"}):
        await workbench.add_mcp_servers({"s": McpConfig(command="x", env=env)})
        servers.append(workbench.tool_registry.mcp.servers["s"])
    assert len(set(servers)) == 3
    assert list(system_keychain.passwords.values()) == ["third"]


async def test_secrets_stay_out_of_settings_without_keychain(workbench):
    keyring.set_keyring(keyring.backends.fail.Keyring())
    assert not await workbench.save_profile(make_profile("one"), SECRET)
    assert not await workbench.add_mcp_servers({"s": McpConfig(command="x", env={"KEY": SECRET})})
    assert SECRET not in workbench.home.settings.read_text()


async def test_save_preset_masks_api_key(workbench):
    key = "sk-" + "a1B2" * 8
    workbench.save_preset("Leaky", Preset(system=f"Use {key}"))
    assert workbench.settings.read().presets["Leaky"].system.startswith("Use ")
    assert key not in workbench.settings.path.read_text()
