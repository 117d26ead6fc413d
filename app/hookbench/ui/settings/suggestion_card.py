"""A card that suggests a model to download or a local server to use."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame

from hookbench.engine.models.registry.profiles import Profile
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_button,
    create_combo_box,
    create_label,
)
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.progress import JobView, format_byte_size
lazy from hookbench.engine.models.discovery import ModelSuggestion


class SuggestionCard(QFrame):
    model_ready = Signal(str)
    """Emitted with the profile's name when its model is ready for use."""

    def __init__(
        self, app_context: AppContext, suggestion: ModelSuggestion, is_recommended: bool
    ) -> None:
        super().__init__()
        configure_widget(self, "card")
        self._app_context = app_context
        self._suggestion = suggestion
        self._model_combo = create_combo_box(
            f"Model at {suggestion.title}", {name: name for name in suggestion.model_names}
        )
        self._job = JobView(app_context.bridge)
        is_starter = suggestion.source == "starter"
        is_download = bool(suggestion.download_bytes)
        verb = "Get" if is_download else "Use"
        accept_button = create_button(
            verb,
            self._accept_suggestion,
            "download-simple" if is_download else "",
            "primary" if is_recommended else "",
            "Get the starter model" if is_starter else f"{verb} {suggestion.title}",
        )
        title = f"Starter: {suggestion.title}" if is_starter else suggestion.title
        size_text = format_byte_size(suggestion.download_bytes) if is_download else ""
        text_layout = create_column(
            create_row(create_label(title, "strong"), create_label(size_text, "muted"), None),
            create_label(suggestion.detail, "muted", wrap=True),
            spacing=4,
        )
        self.setLayout(
            create_column(
                create_row((text_layout, 1), accept_button, spacing=16),
                self._model_combo,
                self._job,
                margins=(16, 12),
            )
        )
        self._model_combo.setVisible(bool(suggestion.model_names))
        self._job.hide()
        self._job.busy_changed.connect(accept_button.setDisabled)

    def _accept_suggestion(self) -> None:
        profile = self._suggestion.profile
        if model := self._model_combo.currentData():
            profile = profile.model_copy(update={"model": model, "name": model.rpartition("/")[2]})
        self._job.show()
        self._job.start_job("Starting", self._prepare_model(profile))

    async def _prepare_model(self, profile: Profile) -> None:
        await self._app_context.models.check_connection(profile, self._job.report_progress)
        if self._suggestion.source != "starter":
            await self._app_context.models.save_profile(profile)
            await self._app_context.reload_settings()
        self.model_ready.emit(profile.name)
