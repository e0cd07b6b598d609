"""A search from end to end: explore, confirm, select, register."""

import logging
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import nest
from fbcc.groups.group import Group
from fbcc.pages.report import Document, description
from fbcc.runs.streams import Streams
from fbcc.tracking.store import Store, tolerating_outage

from . import champion, document, trade_off
from . import trials as trial_files
from .exploration import explore
from .importance import importance
from .selection import Selection, select
from .spec import Search
from .trials import Trial, pareto_front

log = logging.getLogger(__name__)


def run(search: Search, streams: Streams) -> dict[str, Any]:
    """Start or resume `search`. Returns what `fbcc tune --json` prints."""
    group = Group("search", search, streams)
    folder = group.folder
    streams.of(search.for_selection({}))  # Refuses a holdout too small to halve.
    if (done := len(trial_files.load(folder))) > search.settings.trials:
        raise BadInput(f"{search.name} already has {done} trials, more than trials={search.settings.trials}")
    if search.trials < search.settings.trials:
        log.info("The space holds only %d different runs, so the search will stop there", search.trials)
    if not search.base.scale.workers:
        log.info(
            "A search runs on Ray Tune, so Ray starts even with scale.workers=0. Each trial trains in one process."
        )
    identity = search.identity() | search.contents() | {"the data's fingerprint": streams.of(search.base).fingerprint}

    # MLflow cannot change a param, and the winner can change. So the searched settings are tags, set at the end.
    params = {key: value for key, value in search.identity().items() if key not in search.space.dimensions}
    reruns = (1 + search.settings.select.top) * search.settings.select.seeds
    expected = {
        "total": search.trials + reruns,
        "metric": search.objectives[0],
        "varied": list(search.space.dimensions),
    }
    with group.started(identity, search.corners(), params, search.scale, expected):
        trials = trial_files.load(folder)
        for trial in trials:  # Sends what an earlier outage kept from MLflow.
            if trial.state not in ("running", "rejected"):
                earlier = search.run_of(trial, group)
                trial.run_id = earlier.settle(streams.of(earlier.config), trial.state, trial.reason)
        explore(search, trials, group)
        selection = select(search, trials, group)

        complete = [trial for trial in trials if trial.state == "complete"]
        sizes = {trial.number: search.run_of(trial, group).result()["parameters"]["total"] for trial in complete}
        summary = _summary(search, trials, sizes, selection, folder)
        summary["run_id"] = group.run_id
        summary["next"] = document.next_steps(search, selection, summary["best"]["path"], str(streams.workspace.root))
        written = document.of(search, trials, selection, summary)
        summary |= {"outcome": written.outcome, "notes": written.notes}
        summary["best"]["config"] = champion.tuned_config(summary, summary["best"]["trial"])
        storage.write(
            folder / champion.BEST, champion.settings_file(summary, selection.winner.trial.number, selection.verdict)
        )
        storage.write_record(folder / "result.json", summary)
        group.publish(written, {"trials.csv": document.trials_csv(search, summary)})
        if group.store and group.run_id:
            with tolerating_outage("record the selection"):
                _record(group.store, group.run_id, search, written, selection, folder)
    return summary


def _trial_config(search: Search, trial: Trial) -> dict[str, Any]:
    chosen = trial.chosen | {"name": trial.name}
    if trial.state == "rejected":  # Its settings may not make a config.
        return nest(search.base.flat() | chosen)
    return search.config(chosen).model_dump(mode="json")


def _summary(
    search: Search, trials: list[Trial], sizes: dict[int, int], selection: Selection, folder: Path
) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value and value._asdict()

    difference = selection.against_base
    shares, explained = importance(trials, search.space, search.objectives[0])
    return {
        "name": search.name,
        "experiment": search.experiment,
        "objectives": search.objectives,
        "trials": [
            {
                "number": trial.number,
                "config": _trial_config(search, trial),
                "chosen": trial.chosen,
                "state": trial.state,
                "value": trial.values.get(search.objectives[0]),
                "values": trial.values,
                "parameters": sizes.get(trial.number),
                "reason": trial.reason,
                "run_id": trial.run_id,
            }
            for trial in trials
        ],
        "pareto": [trial.number for trial in pareto_front(trials, search.objectives)],
        "trade_off": trade_off.front(trials, sizes, search.objectives[0]),
        "importance": shares,
        "explained": explained,
        "report": str(folder / "report.html"),
        "candidates": [
            {
                "trial": candidate.trial.number,
                "seeds": len(candidate.finished) + len(candidate.failed),
                "selection": plain(candidate.estimate(selection.chosen_on)),
                "report": plain(candidate.estimate(selection.reported_on)),
                "beside": {name: plain(estimate) for name, estimate in candidate.beside(selection.chosen_on).items()},
            }
            for candidate in selection.candidates
        ],
        "best": {
            "trial": selection.winner.trial.number,
            "run_id": selection.model["run_id"],
            "model": selection.model["model"],
            "path": str(folder / champion.BEST),
            "reported_on": selection.reported_on,
            "difference": plain(difference and difference.estimate),
            "p": difference and difference.p,
            "verdict": selection.verdict,
            "sentence": selection.sentence,
        },
    }


def _record(store: Store, parent: str, search: Search, written: Document, selection: Selection, folder: Path) -> None:
    for name in (champion.BEST, "result.json"):
        store.client.log_text(parent, (folder / name).read_text(encoding="utf-8"), name)
    for name, _, figure in written.plots:
        store.client.log_figure(parent, figure, f"{name}.png")
    means = {name: selection.winner.estimate(name) for name in (selection.chosen_on, selection.reported_on)}
    store.log_metrics(
        parent, {f"best/{name}": estimate.mean for name, estimate in means.items() if estimate}, search.settings.trials
    )
    winner = search.config(selection.winner.trial.chosen).flat()
    for key in search.space.dimensions:
        store.client.set_tag(parent, f"best.{key}", winner.get(key))
    store.client.set_tag(parent, "verdict", f"{selection.winner.trial.name}: {selection.verdict}")
    searched = {key: winner[key] for key in search.space.dimensions if key in winner}
    link = champion.register(store, search.experiment, selection.model, parent, selection.sentence, searched)
    store.describe(parent, f"[The winner's model, with lines that predict]({link})\n\n{description(written)}")
