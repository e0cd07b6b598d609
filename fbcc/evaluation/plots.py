"""Pictures of scores. They are drawn without pyplot, so they need no display and are safe in threads."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

MOST_LABELLED_TASKS = 12


def heat_maps(matrices: Mapping[str, Sequence[Sequence[float]]]) -> dict[str, bytes]:
    """A PNG of each of one run's matrices. They share one figure, because making axes takes longer than drawing."""
    tasks = len(next(iter(matrices.values())))
    figure = Figure(figsize=(4.8, 4.2))
    axes = figure.add_axes((0.13, 0.12, 0.84, 0.8), xlabel="task scored", ylabel="after task")
    edges = (0.5, tasks + 0.5, tasks + 0.5, 0.5)
    image = axes.imshow(np.zeros((tasks, tasks)), vmin=0, vmax=100, extent=edges, interpolation="nearest")
    labels = {}
    if tasks <= MOST_LABELLED_TASKS:
        axes.set(xticks=range(1, tasks + 1), yticks=range(1, tasks + 1))
        cells = [(j, i) for j in range(tasks) for i in range(j + 1)]
        labels = {(j, i): axes.text(i + 1, j + 1, "", ha="center", va="center") for j, i in cells}
    else:
        figure.colorbar(image)

    pictures = {}
    for title, matrix in matrices.items():
        grid = 100 * np.array([[*row, *[np.nan] * (tasks - len(row))] for row in matrix])
        image.set_data(grid)
        axes.set_title(f"{title}, %", y=1)  # A given height saves measuring everything else.
        for cell, label in labels.items():
            label.set(text=f"{grid[cell]:.0f}", color="black" if grid[cell] > 60 else "white")
        figure.savefig(content := io.BytesIO(), format="png")
        pictures[title] = content.getvalue()
    return pictures
