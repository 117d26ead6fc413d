"""The benchmark's bar chart: one row per metric, one column per calling mode."""

from collections.abc import Sequence

from PySide6.QtWidgets import QFrame, QGridLayout, QProgressBar

from hookbench.engine.evals.fitness.scoring import ModeScore
from hookbench.ui.widgets.controls import configure_widget, create_label, set_color_role
from hookbench.ui.widgets.layouts import create_column


def _get_metrics(
    score: ModeScore, scores: Sequence[ModeScore]
) -> dict[str, tuple[str, float | None]]:
    """Return the text and the bar fraction of each metric of `score`, relative to `scores`."""
    rates = {
        "Valid calls": score.valid_calls,
        "Right calls": score.right_calls,
        "Right refusals": score.right_refusals,
    }
    max_tokens = max(other.tokens or 0 for other in scores) or 1
    max_seconds = max(other.seconds for other in scores) or 1
    return {name: (str(rate), rate.fraction) for name, rate in rates.items()} | {
        "Tokens per case": (
            f"{score.tokens:,.0f}" if score.tokens else "-",
            (score.tokens or 0) / max_tokens,
        ),
        "Time per case": (f"{score.seconds:.2f} s", score.seconds / max_seconds),
    }


def create_fitness_chart(scores: Sequence[ModeScore], best_mode: str | None) -> QFrame:
    chart = configure_widget(QFrame(), "card", "Fitness chart")
    grid = QGridLayout(chart)
    grid.setContentsMargins(16, 16, 16, 16)
    grid.setHorizontalSpacing(24)
    grid.setVerticalSpacing(12)
    for column_index, score in enumerate(scores, 1):
        is_best = score.mode == best_mode
        title = f"{score.mode.capitalize()} (best)" if is_best else score.mode.capitalize()
        heading = create_label(title, "strong")
        set_color_role(heading, "accent" if is_best else "")
        grid.addWidget(heading, 0, column_index)
        grid.setColumnStretch(column_index, 1)
        metrics = _get_metrics(score, scores)
        for row_index, (name, (text, fraction)) in enumerate(metrics.items(), 1):
            if column_index == 1:
                grid.addWidget(create_label(name, "muted"), row_index, 0)
            style_class = "chart" if is_best else "faint-chart"
            bar = configure_widget(
                QProgressBar(textVisible=False), style_class, f"{name}, {score.mode}"
            )
            bar.setValue(round(100 * (fraction or 0)))
            grid.addLayout(
                create_column(create_label(text), bar, spacing=4), row_index, column_index
            )
        if score.failures:
            failure_label = create_label(f"{score.failures} got no reply")
            set_color_role(failure_label, "bad")
            grid.addWidget(failure_label, len(metrics) + 1, column_index)
    return chart
