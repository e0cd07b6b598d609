"""A search from end to end: explore, confirm, select, register."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from fbcc import runs, settings, storage
from fbcc.errors import BadInput
from fbcc.parallel import Streams, run_all
from fbcc.prefixes import PrefixCache
from fbcc.runs import Run
from fbcc.tracking.store import Store, tolerating_outage, under
from fbcc.workspace import IDENTITY, require_unchanged
from tune import champion, plots
from tune import trials as trial_files
from tune.exploration import explore
from tune.selection import Selection, select
from tune.spec import Search
from tune.trials import Trial, pareto_front

log = logging.getLogger(__name__)


def run(search: Search, streams: Streams) -> dict[str, Any]:
    """Start or resume `search`. Returns what `fbcc tune --json` prints."""
    workspace = streams.workspace
    folder, store = workspace.search(search.name), runs.store_for(search.base, workspace)
    streams.of(search.for_selection({}, search.name, search.base.seed))  # Refuses a holdout too small to halve.
    scale = search.base.scale.model_copy(update={"workers": max(1, search.base.scale.workers)})  # Tune needs Ray.
    workspace.prepare()
    if (folder / IDENTITY).exists():  # Refused before Ray starts.
        _claim(search, streams, folder)

    with runs.placed(scale, workspace, store, alone=False) as placement, storage.exclusive(folder):
        trials = _claim(search, streams, folder)
        log.info("Search %s: %d trials. To resume it, add name=%s", search.name, search.settings.trials, search.name)
        tracked = store and store.parent_run(
            folder, search.experiment, search.name, search.identity(), {"kind": "search"}
        )
        with tracked or nullcontext() as parent:

            def run_of(trial: Trial, seed: int | None = None) -> Run:
                name = trial.name if seed is None else f"{trial.name}-seed-{seed}"
                config = search.for_selection(trial.chosen, name, search.base.seed if seed is None else seed)
                tags = under(parent) | {"kind": "trial" if seed is None else "rerun", "search": search.name}
                return Run(config, folder / "runs" / name, store, tags, PrefixCache.of(config, workspace))

            for trial in trials:  # Sends what an earlier outage kept from MLflow.
                if trial.state not in ("running", "rejected"):
                    earlier = run_of(trial)
                    trial.run_id = earlier.settle(streams.of(earlier.config), trial.state, trial.reason)
            explore(search, trials, folder, streams, placement, run_of)
            selection = select(
                search, trials, lambda pairs: run_all([run_of(*pair) for pair in pairs], streams, placement, folder)
            )

            summary = _summary(search, trials, selection, folder) | {"run_id": parent}
            storage.write(folder / champion.BEST, _best_file(search, selection))
            storage.write_record(folder / "result.json", summary)
            if store and parent:
                with tolerating_outage("record the selection"):
                    _record(store, parent, search, trials, selection, folder)
    return summary


def _claim(search: Search, streams: Streams, folder: Path) -> list[Trial]:
    """The trials so far, if the folder holds this same search."""
    require_unchanged(folder, search.identity() | {"the data's fingerprint": streams.of(search.base).fingerprint})
    trials = trial_files.load(folder)
    if len(trials) > search.settings.trials:
        raise BadInput(f"{search.name} already has {len(trials)} trials, more than trials={search.settings.trials}")
    return trials


def _best_config(search: Search, selection: Selection) -> dict[str, Any]:
    """Without the search's name or experiment, so that training from it starts a run of its own."""
    return search.config(selection.winner.trial.chosen | {"name": None, "tracking.experiment": None}).model_dump(
        mode="json"
    )


def _trial_config(search: Search, trial: Trial) -> dict[str, Any]:
    chosen = trial.chosen | {"name": trial.name}
    if trial.state == "rejected":  # Its settings may not make a config.
        return settings.nest(search.base.flat() | chosen)
    return search.config(chosen).model_dump(mode="json")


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
                "config": _trial_config(search, trial),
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
