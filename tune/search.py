"""A search from end to end: explore, confirm, select, register."""

import logging
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, nest
from fbcc.experiments.experiment import Group
from fbcc.experiments.report import Document, description
from fbcc.migrations.workspaces import CODE
from fbcc.runs import identity
from fbcc.runs.inputs import TRIALS, Inputs
from fbcc.runs.run import FINGERPRINT, IDLE
from fbcc.runs.streams import Streams
from fbcc.runtime.placement import Placement
from fbcc.tracking.store import Store, tolerating_outage

from . import best, champion, document, trade_off
from . import trials as trial_files
from .budget import Budget
from .exploration import explore
from .importance import importance
from .looks import Looks
from .precedents import Script
from .selection import Selection, select
from .spec import Search
from .trials import Trial, pareto_front

log = logging.getLogger(__name__)


def run(search: Search, streams: Streams, began: float, machines: Placement = IDLE) -> dict[str, Any]:
    """Start or resume `search`, whose time `began` at that `time.monotonic`. Returns what `fbcc tune --json` prints.

    A study lends its `machines`.
    """
    group = Group("search", search, streams, machines)
    folder, budget = group.folder, Budget(search, group, began)
    streams.of(search.for_selection({}))  # Refuses a holdout too small to halve.
    if (done := len(search.begun)) > search.settings.trials:
        raise BadInput(f"{search.name} already has {done} trials, more than trials={search.settings.trials}")
    if search.trials < search.settings.trials:
        log.info("The space holds only %d different runs, so the search will stop there", search.trials)
    if not search.base.scale.workers:
        log.info(
            "A search runs on Ray Tune, so Ray starts even with scale.workers=0. Each trial trains in one process."
        )
    if budget.is_spent:
        log.warning(
            "%s has spent its budget, so it adds no trial. To search further, raise budget.minutes", search.name
        )

    # MLflow cannot change a param, and the winner can change. So the searched settings are tags, set at the end.
    params = {key: value for key, value in search.identity().items() if key not in search.space.dimensions}
    reruns = (1 + search.settings.select.top) * search.settings.select.seeds
    expected = {
        "total": 0 if budget.is_set else search.trials + reruns,
        "metric": search.objectives[0],
        "varied": list(search.space.dimensions),
        "budget": budget.progress(),
    }
    fingerprint = streams.of(search.base).fingerprint
    inputs = Inputs.of(search.files, search.corners())
    with group.started(_identity(search, folder, fingerprint), search.plugins(), params, search.scale, expected):
        inputs.save(folder)
        trials = trial_files.load(folder)
        for trial in trials:  # Sends what an earlier outage kept from MLflow.
            if trial.state not in ("running", "rejected") and search.is_inside(trial):
                earlier = search.run_of(trial, group)
                trial.run_id = earlier.settle(streams.of(earlier.config), trial.state, trial.reason)
                trial.seconds = trial.seconds or earlier.seconds()
        explore(search, trials, group, budget)
        selection = select(search, trials, group, budget, _earlier_looks(search, folder, fingerprint))
        selection.looks.save(folder)
        if len(trials) < search.trials:
            budget.use_up()

        repeat = inputs.command("tune", search.base.plugins)
        inputs.set_repeat(search.repeat_file(inputs, len(trials)), repeat)
        inputs.files[TRIALS] = Script(trials, len(selection.winner.finished), selection.looks).as_file()
        group.keep(inputs)
        summary = _summary(search, trials, selection, group, inputs)
        summary["repeat"] = repeat
        summary["next"] = document.next_steps(search, summary, str(streams.workspace.root))
        written = document.of(search, trials, selection, summary, inputs)
        summary |= {"outcome": written.outcome, "notes": written.notes}
        summary["best"]["config"] = best.tuned_config(summary, summary["best"]["trial"])
        storage.write(folder / best.FILE, best.settings_file(summary, selection.winner.trial.number, selection.verdict))
        storage.write_record(folder / "result.json", summary)
        group.publish(written, {"trials.csv": document.trials_csv(search, summary)})
        if group.store and group.run_id:
            with tolerating_outage("record the selection"):
                _record(group.store, group.run_id, search, written, selection, folder)
    return summary


def _identity(search: Search, folder: Path, fingerprint: str) -> Flat:
    """A space may gain or lose a plug-in, so only the code of those that it has had all along must be the same."""
    now = {str(plugin): plugin.version for plugin in search.plugins()}
    first = identity.stored(folder).get(CODE, {}) if identity.has_begun(folder) else now
    code = {name: now.get(name, version) for name, version in first.items()}
    return search.identity() | search.base.contents() | {CODE: code, FINGERPRINT: fingerprint}


def _earlier_looks(search: Search, folder: Path, fingerprint: str) -> Looks:
    looks = Looks.of(folder)
    if search.script:
        looks |= search.script.looks
    if search.guide and search.guide.shares_images_with(search.base, fingerprint):
        looks |= search.guide.looks
    return looks


def _trial_config(search: Search, trial: Trial) -> Flat:
    chosen = trial.chosen | {"name": trial.name}
    if trial.state == "rejected" or not search.is_inside(trial):  # Its settings may not make a config.
        return search.base.flat() | chosen
    return search.config(chosen).flat()


def _summary(search: Search, trials: list[Trial], selection: Selection, group: Group, inputs: Inputs) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value and value._asdict()

    folder, difference, contenders = group.folder, selection.against_base, search.contenders(trials)
    complete = [trial for trial in contenders if trial.state == "complete"]
    sizes = {
        trial.number: search.run_of(trials[trial.number], group).result()["parameters"]["total"] for trial in complete
    }
    reruns = [result for candidate in selection.candidates for result in candidate.finished.values()]
    shares, explained = importance(contenders, search.space, search.objectives[0])
    return {
        "name": search.name,
        "experiment": search.experiment,
        "run_id": group.run_id,
        "folder": str(folder),
        "objectives": search.objectives,
        "seconds": sum(trial.seconds or 0 for trial in trials) + sum(result["seconds"] for result in reruns),
        "looks": len(selection.looks.candidates),
        "trials": [
            {
                "number": trial.number,
                "config": nest(inputs.relocated(_trial_config(search, trial), folder)),
                "chosen": trial.chosen,
                "state": trial.state,
                "inside": search.is_inside(trial),
                "seconds": trial.seconds,
                "value": trial.values.get(search.objectives[0]),
                "values": trial.values,
                "parameters": sizes.get(trial.number),
                "reason": trial.reason,
                "run_id": trial.run_id,
            }
            for trial in trials
        ],
        "pareto": [trial.number for trial in pareto_front(contenders, search.objectives)],
        "trade_off": trade_off.front(contenders, sizes, search.objectives[0]),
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
            "path": str(folder / best.FILE),
            "reported_on": selection.reported_on,
            "difference": plain(difference and difference.estimate),
            "p": difference and difference.p,
            "verdict": selection.verdict,
            "sentence": selection.sentence,
        },
    }


def _record(store: Store, parent: str, search: Search, written: Document, selection: Selection, folder: Path) -> None:
    for name in (best.FILE, "result.json"):
        store.client.log_text(parent, (folder / name).read_text(encoding="utf-8"), name)
    for name, _, figure in written.plots:
        store.client.log_figure(parent, figure, f"{name}.png")
    selection_step = len(trial_files.load(folder))  # MLflow shows the value at the highest step.
    means = {name: selection.winner.estimate(name) for name in (selection.chosen_on, selection.reported_on)}
    store.log_metrics(
        parent, {f"best/{name}": estimate.mean for name, estimate in means.items() if estimate}, selection_step
    )
    winner = search.config(selection.winner.trial.chosen).flat()
    for key in search.space.dimensions:
        store.client.set_tag(parent, f"best.{key}", winner.get(key))
    store.client.set_tag(parent, "verdict", f"{selection.winner.trial.name}: {selection.verdict}")
    searched = {key: winner[key] for key in search.space.dimensions if key in winner}
    link = champion.register(store, search.experiment, selection.model, parent, selection.sentence, searched)
    store.describe(parent, f"[The winner's model, with lines that predict]({link})\n\n{description(written)}")
