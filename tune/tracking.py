"""A search's own run in MLflow: its files, its verdict and its registered winner."""

from pathlib import Path

from fbcc.reports.document import Document, to_description
from fbcc.tracking.store import Store

from . import best, champion
from . import trials as trial_files
from .floor import Floor
from .selection import Selection
from .spec import Search


def record_selection(
    store: Store,
    parent: str,
    search: Search,
    written: Document,
    selection: Selection,
    floor: Floor | None,
    folder: Path,
) -> None:
    for name in (best.FILE, "result.json"):
        store.client.log_text(parent, (folder / name).read_text(encoding="utf-8"), name)
    for plot in written.plots:
        store.client.log_figure(parent, plot.figure, f"{plot.name}.png")
    selection_step = len(trial_files.load(folder))  # MLflow shows the value at the highest step.
    means = {name: selection.winner.estimate(name) for name in (selection.chosen_on, selection.reported_on)}
    metrics = {f"best/{name}": estimate.mean for name, estimate in means.items() if estimate}
    if floor:
        levels = {"floor": floor.level, "ceiling": floor.ceiling}
        metrics |= {f"{role}/{floor.metric}": level.estimate.mean for role, level in levels.items() if level}
    store.log_metrics(parent, metrics, selection_step)
    winner = search.config(selection.winner.trial.chosen).flat()
    for key in search.space.by_setting:
        store.client.set_tag(parent, f"best.{key}", winner.get(key))
    store.client.set_tag(parent, "verdict", f"{selection.winner.trial.name}: {selection.verdict}")
    link = champion.register(store, search, selection, parent)
    store.describe(parent, f"{to_description(written)}\n\n[The winner's model, with lines that predict]({link})")
