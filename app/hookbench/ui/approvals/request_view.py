"""Shows one request: why it is made, what it would do, and its per-call options."""

from collections.abc import Collection, Iterable, Iterator

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QScrollArea

from hookbench.engine.hooks.approvals import Approval
from hookbench.engine.hooks.approvals.formatting import (
    escape_invisible_characters,
    format_fields,
    format_json,
)
from hookbench.engine.hooks.approvals.run_details import (
    describe_asks,
    describe_hard_denies,
    describe_run,
    describe_warnings,
    summarize_arguments,
)
from hookbench.engine.utils.json_values import Json
from hookbench.ui.approvals.content_tabs import ContentTabs, ViewFactory
from hookbench.ui.approvals.editor import TargetEditor
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import ElidedLabel, create_checkbox, create_label
from hookbench.ui.widgets.diff_rows import iter_lines
from hookbench.ui.widgets.diff_view import DiffView, PagedTextView
from hookbench.ui.widgets.layouts import (
    create_column,
    create_form,
    create_frame,
    measure_layout_height,
)

_MIN_CONTENT_HEIGHT = 140


class RequestView(QScrollArea):
    """The content takes all spare height. The whole view scrolls only on a very small screen."""

    options_changed = Signal()

    def __init__(self, approval: Approval, options: Collection[str] = ()) -> None:
        """`options` are the ids of the options that are checked at first."""
        super().__init__(widgetResizable=True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._approval = approval
        self.content = ContentTabs()
        self._command_label = ElidedLabel(style_class="strong")
        self._sandbox_banner = Banner()
        self._details_form = create_form()
        self._details_form.setVerticalSpacing(4)
        self._option_boxes: dict[str, QCheckBox] = {}
        for option_id, label in approval.preview.options.items():
            checkbox = create_checkbox(escape_invisible_characters(label))
            checkbox.setChecked(option_id in options)
            checkbox.toggled.connect(self._on_option_toggled)
            self._option_boxes[option_id] = checkbox

        column = create_column(
            deny_banner := Banner(),
            self._sandbox_banner,
            self._command_label,
            (self.content, 1),
            self._details_form,
            warning_banner := Banner(),
        )
        if reasons := describe_asks(approval):
            column.insertWidget(0, create_label(reasons, "muted", wrap=True))
        if self._option_boxes:
            column.addLayout(create_column(*self._option_boxes.values(), spacing=4))
        self._body = create_frame(column)
        self.setWidget(self._body)
        deny_banner.show_message(describe_hard_denies(approval))
        warning_banner.show_message(describe_warnings(approval), "warn")
        self._show_details()
        self.show_request()

    @property
    def selected_options(self) -> list[str]:
        return [option_id for option_id, box in self._option_boxes.items() if box.isChecked()]

    def set_options_enabled(self, enabled: bool) -> None:
        for checkbox in self._option_boxes.values():
            checkbox.setEnabled(enabled)

    def show_request(self) -> None:
        approval = self._approval
        tabs: dict[str, ViewFactory] = (
            {"Changes": lambda: _create_diff_view(approval.diff)} if approval.diff else {}
        )
        self.content.set_tabs(tabs | self._get_target_tab())
        self._command_label.hide()

    def show_trial(self, diff: str, output: str) -> None:
        """Show the result of a preview run, which the user can apply."""
        tabs: dict[str, ViewFactory] = {"Changes": lambda: _create_diff_view(diff)} if diff else {}
        lines = iter_lines(output.removesuffix("\n") or "(no output)")
        output_tab = {"Output": lambda: _create_text_view("Output", lines)}
        self.content.set_tabs(tabs | output_tab | self._get_target_tab())
        self._command_label.setText(f"Preview of: {summarize_arguments(self._approval)}")
        self._command_label.show()

    def show_editor(self, editor: TargetEditor) -> None:
        self.content.set_tabs({"Edit": lambda: editor})

    def measure_height(self, width: int) -> int:
        """Return the height at which nothing scrolls, given `width`."""
        content_height = self.content.measure_height(width)
        self.content.setMinimumHeight(min(content_height, _MIN_CONTENT_HEIGHT))
        extra_height = content_height - self.content.minimumHeight()
        return measure_layout_height(self._body, width) + extra_height

    def _get_target_tab(self) -> dict[str, ViewFactory]:
        approval = self._approval
        name = "Arguments" if approval.point == "pre_tool_call" else "Content"
        return {name: lambda: _create_text_view(name, _iter_target_lines(approval.target))}

    def _on_option_toggled(self) -> None:
        self._show_details()
        self.options_changed.emit()

    def _show_details(self) -> None:
        details, sandbox_warning = describe_run(self._approval.preview, self.selected_options)
        self._sandbox_banner.show_message(sandbox_warning)
        while self._details_form.rowCount():
            self._details_form.removeRow(0)
        for label, value in details.items():
            self._details_form.addRow(create_label(label, "muted"), create_label(value, wrap=True))


def _create_diff_view(diff: str) -> PagedTextView:
    view = DiffView("Changes")
    view.set_diff(diff)
    return view


def _create_text_view(name: str, lines: Iterable[str]) -> PagedTextView:
    view = PagedTextView(name)
    view.set_lines(lines)
    return view


def _iter_target_lines(target: Json) -> Iterator[str]:
    """Yield the lines of `readable(target)` unescaped, without formatting them all at once."""
    if not isinstance(target, dict):
        yield from iter_lines(target if isinstance(target, str) else format_json(target))
    elif not target:
        yield "(no arguments)"
    else:
        for name, value in target.items():
            if isinstance(value, str) and "\n" in value:
                label, indent, _ = format_fields({name: "\n"})
                yield label
                yield from (indent + line for line in iter_lines(value))
            else:
                yield from format_fields({name: value})
