"""The settings page that adds, tests, edits and removes model profiles."""

from typing import override

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from hookbench.engine.errors import UsageError
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.utils.pluralize import format_count
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.settings.profile_form import ProfileForm
from hookbench.ui.widgets.controls import configure_widget, create_button
from hookbench.ui.widgets.dialogs import show_confirmation
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.progress import JobView
from hookbench.ui.widgets.theme import get_icon


class ModelSettings(QWidget):
    def __init__(self, app_context: AppContext, initial_name: str) -> None:
        super().__init__()
        self._app_context = app_context
        self._initial_name = initial_name
        self._profiles: list[Profile] | None = None
        self._profile_list = configure_widget(QListWidget(), "card", "Profiles", maximumWidth=220)
        self._form = ProfileForm()
        self.job = JobView(app_context.bridge)
        self._remove_button = create_button("Remove…", self._confirm_remove, "trash")
        test_button = create_button(
            "Test", lambda: self.job.start_job("Testing", self._check_connection())
        )
        save_button = create_button(
            "Save",
            lambda: self.job.start_job("Saving", self._save_profile()),
            style_class="primary",
        )
        editor = create_column(
            self._form,
            create_row(self._remove_button, None, test_button, save_button),
            self.job,
            None,
            spacing=12,
        )
        self.setLayout(create_row(self._profile_list, (editor, 1), spacing=16, margins=16))
        self._profile_list.currentRowChanged.connect(self._show_profile)
        self._form.model_list_requested.connect(
            lambda: self.job.start_job("Listing models", self._list_models())
        )

    @override
    def showEvent(self, event: QShowEvent) -> None:
        if self._profiles != self._app_context.settings.profiles:
            self._populate_list(
                self._form.saved_profile.name if self._form.saved_profile else self._initial_name
            )

    def _populate_list(self, selected_name: str) -> None:
        self._profiles = self._app_context.settings.profiles
        names = [profile.name for profile in self._profiles]
        with QSignalBlocker(self._profile_list):
            self._profile_list.clear()
            for name in names:
                QListWidgetItem(get_icon("cube"), name, self._profile_list)
            QListWidgetItem(get_icon("plus"), "New model…", self._profile_list)
        self._profile_list.setCurrentRow(
            names.index(selected_name) if selected_name in names else len(names)
        )

    def _show_profile(self, index: int) -> None:
        self._form.set_profile(dict(enumerate(self._profiles or ())).get(index))
        self._remove_button.setVisible(self._form.saved_profile is not None)
        self.job.status_banner.show_message("")
        if (profile := self._form.saved_profile) and profile.keychain:
            self._app_context.spawn_task(self._check_stored_key(profile), owner=self)

    async def _check_stored_key(self, profile: Profile) -> None:
        """Prompt for the key if it is missing, as after a restart without a keychain."""
        has_key = await self._app_context.models.has_stored_key(profile)
        if not has_key and self._form.saved_profile is profile:
            self._form.show_missing_key()

    async def _list_models(self) -> None:
        profile = self._form.build_profile(allow_empty_model=True)
        names = await self._app_context.models.list_models(profile, self._form.key)
        self._form.set_model_names(names)
        self.job.status_banner.show_message(
            f"The server lists {format_count(len(names), 'model')}.", "muted"
        )

    async def _check_connection(self) -> None:
        result = await self._app_context.models.check_connection(
            self._form.build_profile(), self.job.report_progress, self._form.key
        )
        self.job.status_banner.show_message(result.summary, "warn" if result.warning else "good")

    async def _save_profile(self) -> None:
        profile = self._form.build_profile()
        previous_name = self._form.saved_profile.name if self._form.saved_profile else ""
        other_names = {saved.name for saved in self._profiles or ()} - {previous_name}
        if profile.name in other_names:
            raise UsageError(f"A model named {profile.name} already exists. Choose another name.")
        is_persistent = await self._app_context.models.save_profile(
            profile, self._form.key, previous_name
        )
        if previous_name not in ("", profile.name):
            self._app_context.model_renamed.emit(previous_name, profile.name)
        await self._app_context.reload_settings()
        self._populate_list(profile.name)
        if is_persistent:
            self.job.status_banner.show_message("Saved. New chats use this model.", "good")
        else:
            self.job.status_banner.show_message(
                "Saved, but this system has no keychain: the key lasts until you quit.", "warn"
            )

    def _confirm_remove(self) -> None:
        if profile := self._form.saved_profile:
            text = f"Chats with {profile.name} will need another model."
            if profile.keychain:
                text += " Its key is deleted, unless another model uses it."
            show_confirmation(
                self,
                "Remove this model?",
                text,
                "Remove",
                lambda: self.job.start_job("Removing", self._remove_profile(profile)),
            )

    async def _remove_profile(self, profile: Profile) -> None:
        await self._app_context.models.remove_profile(profile)
        await self._app_context.reload_settings()
        self._populate_list("")
