"""A search from end to end: explore, confirm, select, register."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from fbcc import parallel, runs, settings, storage
from fbcc.errors import BadInput
from fbcc.parallel import Streams
from fbcc.runs import Run
from fbcc.tracking.store import PARENT, Store, tolerating_outage
from fbcc.workspace import require_unchanged
from tune import champion, plots
from tune import trials as trial_files
from tune.exploration import explore
from tune.selection import Selection, select
from tune.spec import Search
from tune.trials import Trial, pareto_front

log = logging.getLogger(__name__)


def run(search: Search, streams: Streams) -> dict[str, Any]:
    """Start or resume `search`. Returns what `fbcc tune --json` prints."""
    folder, store = streams.workspace.search(search.name), runs.store_for(search.base, streams.workspace)
    streams.of(search.for_selection({}, search.name, search.base.seed))  # Refuses a holdout too small to halve.
    scale = search.base.scale.model_copy(update={"workers": max(1, search.base.scale.workers)})  # Tune needs Ray.
    parallel.require_fit(scale)
    with storage.exclusive(folder):
        require_unchanged(folder, search.identity() | {"the data's fingerprint": streams.of(search.base).fingerprint})
        trials = trial_files.load(folder)
        if len(trials) > search.settings.trials:
            raise BadInput(f"{search.name} already has {len(trials)} trials, more than trials={search.settings.trials}")
        log.info("Search %s: %d trials. To resume it, add name=%s", search.name, search.settings.trials, search.name)
        tracked = store and store.parent_run(
            folder, search.experiment, search.name, search.identity(), {"kind": "search"}
        )
        with tracked or nullcontext() as parent:

            def run_of(trial: Trial, seed: int | None = None) -> Run:
                name = trial.name if seed is None else f"{trial.name}-seed-{seed}"
                config = search.for_selection(trial.chosen, name, search.base.seed if seed is None else seed)
                tags = {PARENT: parent or "", "kind": "trial" if seed is None else "rerun", "search": search.name}
                return Run(config, folder / "runs" / name, store, tags)

            with parallel.slots(scale) as slots:
                explore(search, trials, folder, streams, slots, run_of)
                _catch_up(trials, run_of, streams, slots)
                selection = select(search, trials, streams, scale, run_of)
            summary = _summary(search, trials, selection, folder) | {"run_id": parent}
            storage.write(folder / champion.BEST, _best_file(search, selection))
            storage.write_record(folder / "result.json", summary)
            if store and parent:
                with tolerating_outage("record the selection"):
                    _record(store, parent, search, trials, selection, folder)
    return summary


def _catch_up(trials: list[Trial], run_of: Callable[[Trial], Run], streams: Streams, slots: parallel.Slots) -> None:
    """Send MLflow the complete trials that it missed during an outage."""
    for trial in trials:
        if trial.state == "complete" and not (run := run_of(trial)).settled:
            parallel.attempt(run, streams.of(run.config), slots.inside)


def _best_config(search: Search, selection: Selection) -> dict[str, Any]:
    """Without the search's name or experiment, so that training from it starts a run of its own."""
    return search.config(selection.winner.trial.chosen | {"name": None, "tracking.experiment": None}).model_dump(
        mode="json"
    )


def _best_file(search: Search, selection: Selection) -> str:
    header = f"# {selection.winner.trial.name} of the search {search.name}: {selection.verdict}.\n"
    return header + settings.to_yaml(_best_config(search, selection))


def _summary(search: Search, trials: list[Trial], selection: Selection, folder: Path) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value and value._asdict()

    difference = selection.against_base
    return {
        "name": search.name,
        "experiment": search.experiment,
        "objectives": search.objectives,
        "trials": [
            {
                "number": trial.number,
                "config": settings.nest(search.base.flat() | trial.chosen | {"name": trial.name}),
                "chosen": trial.chosen,
                "state": trial.state,
                "value": trial.values.get(search.objectives[0]),
                "values": trial.values,
                "reason": trial.reason,
                "run_id": trial.run_id,
            }
            for trial in trials
        ],
        "pareto": [trial.number for trial in pareto_front(trials, search.objectives)],
        "candidates": [
            {
                "trial": candidate.trial.number,
                "selection": plain(candidate.estimate(selection.chosen_on)),
                "report": plain(candidate.estimate(selection.reported_on)),
            }
            for candidate in selection.candidates
        ],
        "best": {
            "trial": selection.winner.trial.number,
            "config": _best_config(search, selection),
            "run_id": selection.model["run_id"],
            "model": selection.model["model"],
            "path": str(folder / champion.BEST),
            "reported_on": selection.reported_on,
            "difference": plain(difference and difference.estimate),
            "p": difference and difference.p,
            "verdict": selection.verdict,
        },
    }


def _record(store: Store, parent: str, search: Search, trials: list[Trial], selection: Selection, folder: Path) -> None:
    for name in (champion.BEST, "result.json"):
        store.client.log_text(parent, (folder / name).read_text(encoding="utf-8"), name)
    for name, figure in plots.pictures(search, trials).items():
        store.client.log_figure(parent, figure, f"{name}.png")
    means = {name: selection.winner.estimate(name) for name in (selection.chosen_on, selection.reported_on)}
    store.log_metrics(parent, {f"best/{name}": found.mean for name, found in means.items() if found}, len(trials))
    store.client.set_tag(parent, "verdict", f"{selection.winner.trial.name}: {selection.verdict}")
    champion.register(store, search.experiment, selection.model["run_id"], parent)
