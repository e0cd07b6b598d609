"""A search from end to end: explore, confirm, select, register."""

import logging
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.config.keys import Flat, nest
from fbcc.experiments.experiment import Experiment
from fbcc.experiments.ledger import Evidence, Images
from fbcc.experiments.looks import Looks
from fbcc.experiments.runner import Machines
from fbcc.runs import checks
from fbcc.runs.archive import TRIALS_FILE, Archive
from fbcc.runs.key import read_learning_code
from fbcc.runs.streams import Streams

from . import best, document, trade_off
from . import trials as trial_files
from .budget import Budget
from .edges import find_edges
from .exploration import explore
from .floor import Floor, find_floor
from .importance import compute_importance
from .precedents import SearchRecording
from .reruns import load_trial_result, select
from .selection import Selection
from .spec import Search
from .trials import Trial, find_pareto_front

log = logging.getLogger(__name__)


def run(search: Search, streams: Streams, began: float, machines: Machines | None = None) -> dict[str, Any]:
    """Start or resume `search`, whose time `began` at that `time.monotonic`. Returns what `fbcc tune --json` prints.

    A study lends its `machines`.
    """
    experiment = Experiment("search", search, streams)
    folder, budget = experiment.folder, Budget(search, experiment, began)
    if (done := len(search.begun)) > search.settings.trials:
        raise BadInput(f"{search.name} already has {done} trials, more than trials={search.settings.trials}")
    key, corners = search.make_search_key(streams), search.list_corners()
    key.require_match(folder)  # Before Ray starts.
    if search.trials < search.settings.trials:
        log.info("The space holds only %s, so the search will stop there", format_count(search.trials, "different run"))
    if budget.is_spent:
        log.warning(
            "%s has spent its budget, so it adds no trial. To search further, raise budget.minutes", search.name
        )

    # MLflow cannot change a param, and the winner can change. So the searched settings are tags, set at the end.
    params = {
        name: value for name, value in (key.settings | key.criteria).items() if name not in search.space.by_setting
    }
    reruns = (1 + search.settings.select.top) * search.settings.select.seeds
    expected = {
        "total": 0 if budget.is_set else search.trials + reruns,
        "trials": None if budget.is_set else search.trials,
        "builds_on": [search.warm_start.name] if search.warm_start else [],
        "metric": search.objectives[0],
        "varied": list(search.space.by_setting),
        "budget": budget.describe_progress(),
    }
    inputs = Archive.collect(search.files, corners)
    inputs.announce()
    acquiring = nullcontext(machines) if machines else experiment.acquire(search.scale, corners)
    add_trials = partial(document.add_trials_so_far, search, folder)
    with acquiring as machines, experiment.start(key, machines, corners, params, expected, add_trials):
        inputs.save(folder)
        trials = trial_files.load(folder)
        explore(search, trials, experiment, budget)
        selection = select(search, trials, experiment, budget, _collect_earlier_looks(search, experiment))
        selection.looks.save(folder)
        floor = find_floor(search, trials, selection, experiment) if search.settings.select.floor else None
        if len(trials) < search.trials:
            budget.use_up()
        return _publish(search, trials, selection, floor, experiment, inputs)


def _publish(
    search: Search,
    trials: list[Trial],
    selection: Selection,
    floor: Floor | None,
    experiment: Experiment,
    inputs: Archive,
) -> dict[str, Any]:
    """Write the search's inputs, winner, result and report, and register the winner. Returns the result."""
    folder, repeat = experiment.folder, inputs.make_repeat_command("tune", search.base.plugins)
    inputs.add_repeat_file(search.make_repeat_file(inputs, len(trials)), repeat)
    inputs.files[TRIALS_FILE] = SearchRecording(trials, len(selection.winner.finished), selection.looks).to_json()
    experiment.save_inputs(inputs)

    summary = _summarise(search, trials, selection, experiment, inputs)
    summary["floor"] = floor and floor.summarise()
    summary["ceiling"] = floor and floor.ceiling and floor.ceiling.summarise()
    summary["repeat"] = repeat
    summary["edges"] = [edge._asdict() for edge in find_edges(search, trials)]
    summary["next"] = document.suggest_next_steps(search, summary, str(experiment.streams.workspace.root))
    written = document.build_document(search, trials, selection, summary, inputs)
    summary |= {"outcome": written.outcome, "notes": written.notes}
    summary["best"]["config"] = best.make_tuned_config(summary, summary["best"]["trial"])
    storage.write(
        folder / best.FILE, best.format_settings_file(summary, selection.winner.trial.number, selection.verdict)
    )
    storage.write_record(folder / "result.json", summary)
    experiment.publish(written, {"trials.csv": document.format_trials_csv(search, summary)})
    if experiment.store and experiment.mlflow_id:
        from fbcc.tracking.store import tolerate_outage

        from .tracking import record_selection

        with tolerate_outage("record the selection"):
            record_selection(experiment.store, experiment.mlflow_id, search, written, selection, floor, folder)
    return summary


def _collect_earlier_looks(search: Search, experiment: Experiment) -> Looks:
    looks = Looks.load(experiment.folder)
    if search.recording:
        looks |= search.recording.looks
    if search.warm_start:
        ours = Images.collect([search.configure_trial({}).data], ["scored"], experiment.streams)
        if search.warm_start.ledger.holds(ours.digests, ours.sketches).any():
            looks |= search.warm_start.looks
    return looks


def _count_evidence(search: Search, selection: Selection, experiment: Experiment) -> Evidence:
    assert experiment.runner.keeper
    reruns = [search.configure_rerun(selection.winner.trial.chosen, seed).data for seed in selection.winner.finished]
    is_reserved = selection.reported_on != selection.chosen_on
    return Evidence.measure(
        experiment.runner.keeper.ledger, reruns, "reserved" if is_reserved else "scored", experiment.streams
    )


def _keep_commonest_code(trials: list[Trial], folder: Path) -> list[Trial]:
    """Return the trials that one learning code made. An upgrade could otherwise pass for a setting's effect."""
    trained = [trial for trial in trials if trial.state in ("complete", "pruned")]
    codes = [read_learning_code(folder / "runs" / trial.name) for trial in trained]
    commonest = mode(codes) if codes else None
    return [trial for trial, code in zip(trained, codes, strict=True) if code == commonest]


def _count_parameters(search: Search, trial: Trial, experiment: Experiment) -> dict[str, int]:
    counts = load_trial_result(search, experiment, trial)["parameters"]
    if "learned" in counts:
        return counts
    backbone = checks.check_run(search.config(trial.chosen), experiment.streams)["backbone"]
    return counts | {"learned": counts["total"] - backbone}  # Releases before 0.5 did not count it apart.


def _flatten_trial_config(search: Search, trial: Trial) -> Flat:
    chosen = trial.chosen | {"name": trial.name}
    if trial.state == "rejected" or not search.is_inside(trial):  # Its settings may not make a config.
        return search.base.flat() | chosen
    return search.config(chosen).flat()


def _summarise(
    search: Search, trials: list[Trial], selection: Selection, experiment: Experiment, inputs: Archive
) -> dict[str, Any]:
    def to_dict(value: Any) -> Any:
        return value and value._asdict()

    folder, difference, contenders = experiment.folder, selection.against_base, search.list_contenders(trials)
    complete = [trial for trial in contenders if trial.state == "complete"]
    counts = {trial.number: _count_parameters(search, trials[trial.number], experiment) for trial in complete}
    sizes = {number: count["learned"] for number, count in counts.items()}
    reruns = [result for candidate in selection.candidates for result in candidate.finished.values()]
    importance = compute_importance(_keep_commonest_code(contenders, folder), search.space, search.objectives[0])
    return {
        "name": search.name,
        "experiment": search.experiment,
        "model_name": search.model_name,
        "run_id": experiment.mlflow_id,
        "folder": str(folder),
        "objectives": search.objectives,
        "seconds": sum(trial.seconds or 0 for trial in trials) + sum(result["seconds"] for result in reruns),
        "looks": len(selection.looks.candidates),
        "evidence": _count_evidence(search, selection, experiment)._asdict(),
        "trials": [
            {
                "number": trial.number,
                "config": nest(inputs.relocate(_flatten_trial_config(search, trial), folder)),
                "chosen": trial.chosen,
                "shown": search.space.abbreviate(trial.chosen),
                "state": trial.state,
                "inside": search.is_inside(trial),
                "seconds": trial.seconds,
                "value": trial.values.get(search.objectives[0]),
                "values": trial.values,
                "parameters": counts.get(trial.number, {}).get("total"),
                "learned": sizes.get(trial.number),
                "reason": trial.reason,
                "run_id": trial.run_id,
            }
            for trial in trials
        ],
        "pareto": [trial.number for trial in find_pareto_front(contenders, search.objectives)],
        "trade_off": trade_off.compute_front(contenders, sizes, search.objectives[0]),
        "students": trade_off.compare_students(search, contenders, selection.winner.trial, experiment.streams),
        "importance": importance.shares,
        "explained": importance.explained,
        "confounded": list(importance.confounded),
        "report": str(folder / "report.html"),
        "candidates": [
            {
                "trial": candidate.trial.number,
                "seeds": len(candidate.finished) + len(candidate.failed),
                "selection": to_dict(candidate.estimate(selection.chosen_on)),
                "report": to_dict(candidate.estimate(selection.reported_on)),
                "beside": {
                    name: to_dict(estimate) for name, estimate in candidate.estimate_beside(selection.chosen_on).items()
                },
            }
            for candidate in selection.candidates
        ],
        "best": {
            "trial": selection.winner.trial.number,
            "run_id": selection.model["run_id"],
            "model": selection.model["model"],
            "path": str(folder / best.FILE),
            "reported_on": selection.reported_on,
            "difference": to_dict(difference and difference.estimate),
            "p": difference and difference.p,
            "verdict": selection.verdict,
            "sentence": selection.sentence,
        },
    }
