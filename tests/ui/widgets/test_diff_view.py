from PySide6.QtWidgets import QLabel, QPushButton

from hookbench.engine.utils.diff import format_unified_diff
from hookbench.ui.widgets.diff_view import DiffView, PagedTextView


def get_label_texts(view):
    return [label.text() for label in view.findChildren(QLabel)]


def test_pages_contain_every_line_and_header_counts_them(theme, qtbot):
    lines = [f"line {number}" for number in range(2500)]
    qtbot.addWidget(view := DiffView("Changes"))
    view.set_diff(format_unified_diff("<b>a</b>", None, "\n".join(lines) + "\n"))
    qtbot.waitUntil(lambda: not view.is_loading)
    assert {"<b>a</b> (new file)", "+2,500", "\u22120"} <= set(get_label_texts(view))
    [next_button] = [b for b in view.findChildren(QPushButton) if b.accessibleName() == "Next page"]
    pages = [view.text]
    while next_button.isEnabled():
        next_button.click()
        pages.append(view.text)
    assert len(pages) > 1
    assert "\n".join(pages).split("\n")[1:] == [f"+{line}" for line in lines]


def test_each_file_of_several_has_a_title_row(theme, qtbot):
    qtbot.addWidget(view := DiffView("Changes"))
    view.set_diff("\n".join(format_unified_diff(name, "1\n", "2\n") for name in "ab"))
    assert view.text == "a\n@@ -1 +1 @@\n-1\n+2\nb\n@@ -1 +1 @@\n-1\n+2"


def test_copy_joins_the_rows_of_a_long_line(theme, qtbot):
    lines = ["x" * 5000, "y"]
    qtbot.addWidget(view := PagedTextView("Output"))
    view.set_lines(lines)
    view.row_view.selectAll()
    assert view.row_view.createMimeDataFromSelection().text() == "\n".join(lines)
