"""Two runs side by side: two models, or the saved prompt and the edited one."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QMenu, QWidget

from hookbench.engine.authoring.run_setup import build_run_setup, list_model_names
from hookbench.engine.prompts.loader import LoadResult
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.plugins.runner.run_view import RunView
from hookbench.ui.widgets.controls import (
    add_menu_action,
    attach_menu,
    create_button,
    create_icon_button,
    create_label,
)
from hookbench.ui.widgets.elision import set_elided_text
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row, create_splitter


class _ComparisonSide(QWidget):
    selection_changed = Signal()

    def __init__(self, app_context: AppContext, name: str) -> None:
        super().__init__()
        self.model = self.version = ""
        """The variant to run. `version` is "saved" or "edited", or empty if there are no edits."""
        self.selected_model = self.selected_version = ""
        self._app_context = app_context
        hint = create_label(
            "Choose a model or a version of the prompt above, and run.", "muted", wrap=True
        )
        hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.view = RunView(app_context, create_frame(create_column(hint, margins=20)), name)
        self._picker = attach_menu(
            create_button("", None, "cube", "quiet", f"{name.title()} side"), self._populate_menu
        )
        self.trace_button = create_icon_button("path", f"Show the {name} side's trace")
        self.trace_button.setCheckable(True)
        self.setLayout(
            create_column(
                create_row(self._picker, None, self.trace_button, spacing=0, margins=(8, 4)),
                (self.view, 1),
                spacing=0,
            )
        )

    def set_variant(self, model: str, version: str) -> None:
        self.model = model
        self.version = version
        suffix = f" · {version}" if version else ""
        set_elided_text(self._picker, model or "Choose a model", suffix)

    def _populate_menu(self, menu: QMenu) -> None:
        for name in list_model_names(self._app_context.settings):
            add_menu_action(
                menu,
                name,
                partial(self._select_variant, name, ""),
                "check" if name == self.model else "",
            )
        menu.addSeparator()
        for version in ("saved", "edited"):
            select_version = partial(self._select_variant, "", version)
            icon_name = "check" if version == self.version else ""
            action = add_menu_action(menu, f"The prompt as {version}", select_version, icon_name)
            action.setEnabled(bool(self.version))

    def _select_variant(self, model: str, version: str) -> None:
        self.selected_model = model or self.selected_model
        self.selected_version = version or self.selected_version
        self.selection_changed.emit()


class ComparisonPane(QWidget):
    """By default, compares the saved and edited prompts, or two models if there are no edits."""

    changed = Signal()

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._versions: dict[str, LoadResult] = {}
        self._sides = (_ComparisonSide(app_context, "left"), _ComparisonSide(app_context, "right"))
        self._traced_side = self._sides[0]
        self.views = [side.view for side in self._sides]
        self.setLayout(create_column(create_splitter(*((side, 300) for side in self._sides))))
        for side in self._sides:
            side.selection_changed.connect(self._update_sides)
            side.view.changed.connect(self._update_sides)
            side.trace_button.clicked.connect(lambda _, side=side: self._select_traced_side(side))
        app_context.settings_changed.connect(self._update_sides)

    @property
    def traced_view(self) -> RunView:
        """The view whose trace is shown. A view with a pending approval has priority."""
        awaiting_approval = (
            view for view in self.views if view.live and view.live.pending_approval
        )
        return next(awaiting_approval, self._traced_side.view)

    @property
    def is_running(self) -> bool:
        return any(view.is_running for view in self.views)

    def clear_function(self) -> None:
        self._versions = {}
        for view in self.views:
            view.show_chat(None)

    def set_function(self, edited: LoadResult, saved: LoadResult) -> None:
        digests = {loaded.function and loaded.function.digest for loaded in (edited, saved)}
        has_edits = len(digests) > 1 and saved.function
        self._versions = {"saved": saved, "edited": edited} if has_edits else {"": edited}
        self._update_sides()

    def start_run(self, inputs: dict[str, str]) -> None:
        for side in self._sides:
            side.selected_model = side.model  # Pin it, so that an edit cannot relabel a reply.
        for side in self._sides:
            setup = build_run_setup(side.model, self._app_context.settings)
            side.view.start_run(self._versions[side.version], inputs, setup, side.version.title())

    def stop_run(self) -> None:
        for view in self.views:
            view.stop_run()

    def _select_traced_side(self, side: _ComparisonSide) -> None:
        self._traced_side = side
        self._update_sides()

    def _update_sides(self) -> None:
        left, right = self._sides
        settings = self._app_context.settings
        is_edited = "edited" in self._versions
        left_model = left.selected_model or settings.model
        other_models = (
            [] if is_edited else [p.name for p in settings.profiles if p.name != left_model]
        )
        right_model = right.selected_model or (other_models[0] if other_models else left_model)
        default_version = "saved" if left_model == right_model else "edited"
        left.set_variant(
            left_model, (left.selected_version or default_version) if is_edited else ""
        )
        right.set_variant(right_model, (right.selected_version or "edited") if is_edited else "")
        for side in self._sides:
            side.trace_button.setVisible(side.view.live is not None)
            side.trace_button.setChecked(side.view is self.traced_view)
        self.changed.emit()
