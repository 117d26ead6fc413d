import pytest

from hookbench.engine.errors import UsageError
from hookbench.engine.models.registry.profiles import STARTER_PROFILE, Profile, resolve_profile

SAVED_PROFILE = Profile(name="work", kind="openai", model="m", keychain=True)
CUSTOM_KEY_VARIABLE = "HOOKBENCH_API_KEY"


@pytest.mark.parametrize(
    ("name", "base_url", "url", "variable"),
    [
        ("openai:m", "", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("openai:m", "https://api.openai.com/v1/", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("openai:m", "http://api.openai.com/v1", "http://api.openai.com/v1", CUSTOM_KEY_VARIABLE),
        ("mistral:m", "https://other.test/v1", "https://other.test/v1", CUSTOM_KEY_VARIABLE),
        ("work", "https://other.test/v1", "https://other.test/v1", CUSTOM_KEY_VARIABLE),
        (
            "compatible:m",
            "https://api.openai.com/v1",
            "https://api.openai.com/v1",
            CUSTOM_KEY_VARIABLE,
        ),
        ("ollama:m:8b", "", "http://127.0.0.1:11434", ""),
        ("llamacpp:m", "http://127.0.0.1:8080/v1", "http://127.0.0.1:8080/v1", CUSTOM_KEY_VARIABLE),
    ],
)
def test_key_variable_is_bound_to_base_url(name, base_url, url, variable):
    profile = resolve_profile(name, [SAVED_PROFILE], base_url)
    assert (profile.base_url, profile.key_env, profile.keychain) == (url, variable, False)


def test_custom_base_url_has_no_vendor_key_variable():
    assert Profile(name="x", kind="openai", model="m", base_url="https://other.test").key_env == ""


def test_resolve_profile_accepts_each_name_form():
    assert resolve_profile("work", [SAVED_PROFILE]) == SAVED_PROFILE
    assert resolve_profile("starter", []) == STARTER_PROFILE
    profile = resolve_profile("ollama:qwen3:8b", [], calling="text")
    assert (profile.model, profile.calling) == ("qwen3:8b", "text")


@pytest.mark.parametrize(
    ("name", "on_hub"),
    [
        ("owner/repo/m.gguf", True),
        ("owner/repo/Q4/m.GGUF", True),
        ("here/too/m.gguf", False),
        ("./owner/repo/m.gguf", False),
        ("owner/repo/../../m.gguf", False),
        ("directory/m.gguf", False),
    ],
)
def test_local_model_resolves_to_hub_file_or_path(tmp_path, monkeypatch, name, on_hub):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here/too").mkdir(parents=True)
    profile = resolve_profile(f"local:{name}", [])
    assert (profile.is_on_hub, profile.model) == (on_hub, name if on_hub else str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "url", "message"),
    [
        ("gpt", "", 'no model "gpt". Use work, starter, or KIND:NAME with local, ollama'),
        ("compatible:m", "", "requires a base URL"),
        ("azure:m", "", "requires a base URL"),
        ("compatible:m", "localhost:1", "must look like"),
        ("compatible:m", "http://host:port", "must look like .*, got 'http://host:port'"),
        ("compatible:m", "http://me:secret@host", "no user name, password"),
        ("starter", "http://host", "takes no base URL"),
    ],
)
def test_invalid_name_or_url_raises_usage_error(name, url, message):
    with pytest.raises(UsageError, match=message):
        resolve_profile(name, [SAVED_PROFILE], url)
