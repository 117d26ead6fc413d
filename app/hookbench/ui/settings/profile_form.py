"""The form that edits one model profile."""

from pathlib import Path

from pydantic import ValidationError
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QLineEdit, QWidget

from hookbench.engine.errors import UsageError
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.models.registry.providers import PROVIDERS
from hookbench.engine.utils.validation import format_validation_error
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_button,
    create_combo_box,
    create_line_edit,
)
from hookbench.ui.widgets.dialogs import show_path_dialog
from hookbench.ui.widgets.layouts import create_form, create_frame, create_row

CALLING_MODE_LABELS = {
    "auto": "Choose automatically",
    "native": "Native: the server's tool-calling API",
    "constrained": "Constrained: decoded with a grammar",
    "text": "Text: parsed from the reply",
}
_KIND_LABELS = {kind: provider.title for kind, provider in PROVIDERS.items()} | {
    "local": "Local GGUF file"
}
_FIELD_NAMES = {"/base_url:": "The address", "/window:": "Context window:"}


class ProfileForm(QWidget):
    model_list_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.saved_profile: Profile | None = None
        self._kind = create_combo_box("Kind", _KIND_LABELS, "compatible")
        self._calling = create_combo_box("Tool calls", CALLING_MODE_LABELS)
        self._kind.setMaxVisibleItems(len(_KIND_LABELS))
        self._name = create_line_edit("Name", placeholder="Defaults to the model name")
        self._url = create_line_edit("Address")
        self._model = configure_widget(QComboBox(editable=True), name="Models")
        self._model_name = create_line_edit("Model name")
        self._model.setLineEdit(self._model_name)
        self._file = create_line_edit(
            "File", placeholder="A path, or owner/repo/file.gguf on Hugging Face"
        )
        self._key = create_line_edit("Key")
        self._key_env = create_line_edit("Key variable")
        self._key.setEchoMode(QLineEdit.EchoMode.Password)
        self._context_window = create_line_edit("Context window", placeholder="Tokens. Optional")
        browse_button = create_button(
            "Browse…",
            lambda: show_path_dialog(self, "Choose a model", self._set_file, "GGUF (*.gguf)"),
        )
        self._file_row = create_frame(create_row(self._file, browse_button))
        self._model_row = create_frame(
            create_row(
                (self._model, 1),
                create_button("List", self.model_list_requested.emit, name="List the models"),
            )
        )
        self._form = create_form(
            ("Kind", self._kind),
            ("Address", self._url),
            ("Key", self._key),
            ("Key variable", self._key_env),
            ("Model", self._model_row),
            ("File", self._file_row),
            ("Context window", self._context_window),
            ("Tool calls", self._calling),
            ("Name", self._name),
        )
        self.setLayout(self._form)
        self._kind.currentIndexChanged.connect(self._on_kind_changed)

    @property
    def key(self) -> str:
        """The API key that the user entered and has not saved yet."""
        return self._key.text().strip() if self._kind.currentData() in PROVIDERS else ""

    def set_profile(self, saved_profile: Profile | None) -> None:
        profile = saved_profile or Profile.model_construct(name="", kind="compatible")
        self.saved_profile = saved_profile
        self._kind.setCurrentIndex(self._kind.findData(profile.kind))
        self._on_kind_changed()
        self._calling.setCurrentIndex(self._calling.findData(profile.calling))
        provider = PROVIDERS.get(profile.kind)
        # An empty field means the provider's variable, which is then not sent to a changed address.
        uses_default_variable = provider and profile.key_env == provider.key_variable
        texts = {
            self._name: profile.name,
            self._url: profile.base_url,
            self._model_name: profile.model if profile.is_served else "",
            self._file: "" if profile.is_served else profile.model,
            self._key_env: "" if uses_default_variable else profile.key_env,
            self._context_window: str(profile.window or ""),
        }
        for edit, text in texts.items():
            edit.setText(text)
        if profile.keychain:
            self._key.setPlaceholderText("Saved. Type to replace it")

    def show_missing_key(self) -> None:
        self._key.setPlaceholderText("The saved key is missing. Enter it again")

    def set_model_names(self, names: list[str]) -> None:
        current_name = self._model_name.text()
        self._model.clear()
        self._model.addItems(names)
        if current_name:
            self._model_name.setText(current_name)

    def build_profile(self, allow_empty_model: bool = False) -> Profile:
        """Return the profile that the fields describe, or raise `UsageError`."""
        provider = PROVIDERS.get(self._kind.currentData())
        saved = self.saved_profile
        if provider:
            model = self._model_name.text().strip() or provider.suggested_model
            if not model and allow_empty_model:
                model = "?"
            url = self._url.text().strip().rstrip("/") or provider.base_url
            has_stored_key = bool(saved and saved.keychain and saved.base_url == url)
            endpoint_fields = {
                "base_url": url,
                "key_env": self._key_env.text().strip(),
                "keychain": has_stored_key,
            }
        else:
            model = self._file.text().strip()
            endpoint_fields = {}
        fields = {
            "name": self._name.text().strip() or Path(model).name.removesuffix(".gguf") or "?",
            "kind": self._kind.currentData(),
            "model": model,
            "window": self._context_window.text().strip() or None,
            "calling": self._calling.currentData(),
        }
        try:
            return Profile.model_validate(fields | endpoint_fields)
        except ValidationError as error:
            message = format_validation_error(error)
            for pointer, name in _FIELD_NAMES.items():
                message = message.replace(pointer, name)
            raise UsageError(f"{message[0].upper()}{message[1:]}.") from error

    def _on_kind_changed(self) -> None:
        provider = PROVIDERS.get(self._kind.currentData())
        self._form.setRowVisible(self._file_row, not provider)
        for widget in (self._url, self._model_row, self._key, self._key_env):
            self._form.setRowVisible(widget, bool(provider))
        for edit in (self._url, self._key, self._key_env):  # Entered for another server.
            edit.clear()
        self._model.clear()
        if provider:
            self._url.setPlaceholderText(provider.base_url or "Such as http://localhost:8080/v1")
            self._key.setPlaceholderText(
                "Stored in the keychain" if provider.is_hosted else "If the server needs one"
            )
            self._key_env.setPlaceholderText(
                provider.key_variable or "Or the environment variable that holds the key"
            )
            self._model_name.setPlaceholderText(
                provider.suggested_model or "The model's name on the server"
            )

    def _set_file(self, path: Path) -> None:
        self._file.setText(str(path))
