from PySide6.QtCore import QSettings

from hookbench.engine.journal.drafts import delete_draft, get_attachments_path, get_ui_state_path


def open_settings(directory):
    return QSettings(str(get_ui_state_path(directory)), QSettings.Format.IniFormat)


def test_delete_draft_removes_only_that_draft(tmp_path):
    other_values = {"chat": "ab12", "drafts/ab123": "[drafts]\nab12=é", "panes/ab12": "1,2"}
    settings = open_settings(tmp_path)
    for key, value in (other_values | {"drafts/ab12": "unsent\ntext"}).items():
        settings.setValue(key, value)
    settings.sync()
    attachments_path = get_attachments_path(tmp_path, "ab12")
    attachments_path.parent.mkdir()
    attachments_path.touch()
    (tmp_path / "window.ini.lock").touch()  # A crashed window left it.

    delete_draft(tmp_path, "ab12")

    assert not attachments_path.exists()
    settings.setValue("geometry", "0")  # An open window must not write the draft back.
    settings.sync()
    assert b"unsent" not in get_ui_state_path(tmp_path).read_bytes()
    assert {key: settings.value(key) for key in other_values} == other_values


def test_delete_draft_creates_no_file(tmp_path):
    delete_draft(tmp_path, "ab12")
    assert list(tmp_path.iterdir()) == []
