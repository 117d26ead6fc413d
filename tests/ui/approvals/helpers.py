from PySide6.QtWidgets import QLabel


def get_label_text(dialog):
    labels = dialog.findChildren(QLabel)
    return "\n".join(label.text() for label in labels if label.isVisibleTo(dialog))
