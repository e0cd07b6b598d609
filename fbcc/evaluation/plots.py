"""Pictures of scores. They are drawn without pyplot, so they need no display and are safe in threads."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

MOST_LABELLED_TASKS = 12


def heat_map(matrix: Sequence[Sequence[float]], title: str) -> Figure:
    tasks = len(matrix)
    grid = np.array([[*row, *[np.nan] * (tasks - len(row))] for row in matrix])
    figure = Figure(figsize=(4.8, 4.2))
    axes = figure.add_axes((0.13, 0.12, 0.84, 0.8))
    edges = (0.5, tasks + 0.5, tasks + 0.5, 0.5)
    figure.colorbar(axes.imshow(100 * grid, vmin=0, vmax=100, extent=edges, interpolation="nearest"), label="%")
    axes.set(title=title, xlabel="task scored", ylabel="after task")
    if tasks <= MOST_LABELLED_TASKS:
        axes.set(xticks=range(1, tasks + 1), yticks=range(1, tasks + 1))
        for after, row in enumerate(matrix, 1):
            for task, value in enumerate(row, 1):
                colour = "black" if value > 0.6 else "white"
                axes.text(task, after, f"{100 * value:.0f}", ha="center", va="center", color=colour)
    return figure
