"""The picture of an ``effect`` experiment."""

import textwrap
from pathlib import Path

from matplotlib.axes import Axes

from devsim.plotting import new_figure, save_figure
from devsim.workflows.effect.result import Effect, Figures

_MARKERS = "osD^vP"
_ROW_SPAN = 0.6
_MOST_INCHES = 200


def save_effect_plot(result: Effect, path: Path) -> None:
    """Plot each condition's accuracy by test device, beside its difference from A alone."""
    count = len(result.conditions)
    titles = [title for title, _ in next(iter(result.conditions.values())).accuracy.rows()]
    notes = [line for note in result.notes for line in textwrap.wrap(note, 165)]
    height = 1.5 + 0.15 * len(notes) + len(titles) * (0.12 + 0.08 * count)
    with new_figure(9, min(height, _MOST_INCHES)) as figure:
        accuracy, difference = figure.subplots(1, 2, sharey=True)
        for index, condition in enumerate(result.conditions.values()):
            shift = _ROW_SPAN * ((index + 0.5) / count - 0.5)
            _draw(accuracy, condition.accuracy, shift, index)
            if condition.difference:
                _draw(difference, condition.difference, shift, index)
        accuracy.set_yticks(range(len(titles)), titles)
        accuracy.get_yticklabels()[-1].set_fontweight("bold")
        accuracy.set(xlabel="Accuracy (%)", ylim=(len(titles) - 0.5, -0.5))
        difference.set_xlabel("Paired difference from A only (points)")
        difference.axvline(0, color="black", linewidth=0.8)
        for axes in (accuracy, difference):
            axes.grid(axis="x")
            for edge in (0.5, len(titles) - 1.5):
                axes.axhline(edge, color="0.8", linewidth=0.8)
        figure.legend(
            accuracy.lines[:count],
            list(result.conditions),
            title=f"{result.model}, {len(result.trials)} trial(s), 95% intervals. Trained on:",
            loc="outside upper center",
            ncols=min(count, 4),
            frameon=False,
        )
        if notes:
            figure.supxlabel("\n".join(notes), fontsize=7)
        save_figure(figure, path)


def _draw(axes: Axes, figures: Figures, shift: float, index: int) -> None:
    colour = f"C{index - 1}" if index else "0.35"
    estimates = [estimate for _, estimate in figures.rows()]
    heights = [row + shift for row in range(len(estimates))]
    values = [100 * estimate.value for estimate in estimates]
    marker = _MARKERS[index % len(_MARKERS)]
    axes.plot(values, heights, marker, color=colour, markersize=4)
    for height, (_, interval) in zip(heights, estimates, strict=True):
        if interval:
            axes.hlines(height, 100 * interval[0], 100 * interval[1], color=colour, linewidth=1)
