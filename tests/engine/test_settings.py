import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hookbench.engine.errors import FileError
from hookbench.engine.settings import Settings, SettingsFile


@pytest.fixture
def settings_file(tmp_path):
    return SettingsFile(tmp_path / "settings.json")


def test_update_saves_only_non_defaults_with_private_mode(settings_file):
    assert settings_file.read() == Settings()
    settings_file.update(lambda _: {"theme": "dark"})
    assert json.loads(settings_file.path.read_text()) == {"version": 1, "theme": "dark"}
    assert settings_file.path.stat().st_mode & 0o777 == 0o600


def test_update_preserves_keys_of_edited_file(settings_file):
    text = '{\r\n// mine\r\n"mcp_servers": {"a": {"command": "x", "autoApprove": []}},\r\n}'
    settings_file.path.write_bytes(text.encode("utf-8-sig"))
    settings_file.update(lambda _: {"model": "starter"})
    saved = json.loads(settings_file.path.read_text())["mcp_servers"]
    assert saved == {"a": {"command": "x", "autoApprove": []}}


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("{", "not valid JSON"),
        ('{"them": "dark"}', "/them: unknown key"),
        ('{"theme": "pink"}', "/theme: .*'dark'"),
        ('{"presets": {"a": {"sampling": {"top_p": 2}}}}', "/presets/a/sampling/top_p: "),
        ('{"preset": "b", "presets": {"a": {}}}', 'no preset named "b"'),
        ('{"version": 2, "new": 1}', "newer Hookbench"),
    ],
)
def test_update_reports_invalid_file_without_overwriting(settings_file, text, expected_error):
    settings_file.path.write_text(text)
    with pytest.raises(FileError, match=expected_error):
        settings_file.update(lambda _: {"model": "starter"})
    assert settings_file.quarantine().read_text() == text
    assert settings_file.read() == Settings()


def test_update_reports_unwritable_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileError, match="cannot be written"):
        SettingsFile(tmp_path / "file/settings.json").update(lambda _: {})


def test_concurrent_updates_are_all_saved(settings_file):
    def add_directory(name):
        SettingsFile(settings_file.path).update(
            lambda old: {"plugin_folders": [*old.plugin_folders, name]}
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_directory, "abcdefgh"))
    assert sorted(settings_file.read().plugin_folders) == list("abcdefgh")
