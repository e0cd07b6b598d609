"""Variants that are searches. Each is an ordinary search in the workspace, and its winner is then the variant."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from fbcc.roots.tune import loading
from fbcc.roots.tune.spec import Search

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten
from fbcc.config.layers import layered
from fbcc.config.reading import Source
from fbcc.data.stream import Stream
from fbcc.evaluation.results import sign
from fbcc.experiments.experiment import Experiment
from fbcc.experiments.runner import Machines
from fbcc.experiments.spec import RESERVE, Spec, require_none_shared
from fbcc.runs.config import Config, known_settings
from fbcc.runs.run import Result
from fbcc.runs.streams import Streams

from .spec import Study, Variant

STRAY_COPIES = 0.01
"""Two halves of a real data set have this share of their images in common at most."""


def read(
    entries: Mapping[str, Any], tuning: Flat, trials: int | None, study: Spec, streams: Streams, beside: Path
) -> tuple[dict[str, Flat], dict[str, Search]]:
    """What each variant changes before any tuning, and the search of each that has one."""
    tuning = tuning | ({} if trials is None else {"trials": trials})
    changes, searches, own_counts = {}, {}, set()
    for name, entry in entries.items():
        source, changes[name] = _split(name, entry)
        if source is None:
            continue
        own = changes[name]
        try:
            words = _words(name, tuning | own, study)
            if str(words.get("trials")) == "0":
                added = loading.read_additions(source, words, streams.workspace, study, beside)
            else:
                searches[name] = _keeping_clear(loading.load(source, words, streams, study, beside), study, streams)
                added = searches[name].added
        except BadInput as error:
            raise BadInput(f"in the variant {name}: {error}") from error
        changes[name] = layered(added, {key: own[key] for key in own if key in known_settings()})
        own_counts |= {name} if "trials" in own else set()
    if len({search.name for search in searches.values()}) < len(searches):
        raise BadInput("the names of two variants that are searches differ only in punctuation")
    if trials and not searches:
        raise BadInput("`trials` is for variants that are searches, and this study has none")
    return changes, _with_equal_trials(searches, own_counts)


def _split(name: str, entry: Any) -> tuple[Source | None, Flat]:
    if not isinstance(entry or {}, Mapping):
        raise BadInput(f"the variant {name} must hold `setting: value` entries")
    words = dict(entry or {})
    source = words.pop("search", None)
    return source if source is None or isinstance(source, dict) else str(source), flatten(words)


def _words(name: str, given: Flat, study: Spec) -> Flat:
    """What `fbcc tune` would be given. Each search has an experiment of its own, and so its own champion."""
    require_none_shared(given)
    plain = re.sub(r"[^\w.=+-]+", "-", name)
    return given | {"name": f"{study.name}.{plain}", "tracking.experiment": f"{study.experiment}.{plain}"}


def _keeping_clear(search: Search, study: Spec, streams: Streams) -> Search:
    """Of the reserved images, if the study is to judge on those."""
    if not shares_images(search, study.base, streams):
        return search
    hidden = {"data.without_reserved": True, "data.only_reserved": False}
    return replace(search, written=search.written | hidden, base=search.config(hidden))


def _with_equal_trials(searches: dict[str, Search], own_counts: set[str]) -> dict[str, Search]:
    """Except for those that the study gives a count of their own, and those that a budget or a grid ends."""
    counts = {name: search.settings.trials for name, search in searches.items() if name not in own_counts}
    counts = {name: count for name, count in counts.items() if count != loading.OPEN_ENDED}
    most = {"trials": max(counts.values(), default=0)}
    return {
        name: replace(search, settings=search.settings.model_copy(update=most)) if name in counts else search
        for name, search in searches.items()
    }


def require_unseen(variants: list[Variant], streams: Streams) -> None:
    """A variant or a grid may judge on other data than the study's base does."""
    for variant in variants:
        if not (variant.search and shares_images(variant.search, variant.config, streams)):
            continue
        if not (variant.config.data.only_reserved and variant.search.base.data.without_reserved):
            raise BadInput(f"{variant.name} would be judged on the images that it is tuned on")


def shares_images(search: Search, judging: Config, streams: Streams) -> bool:
    """Whether it tunes on the classes that judge it, so that only their reserved images can judge it.

    Refuses a search that would see the images that judge it.
    """
    ours, theirs = judging.data, search.base.data
    judged, tuned = streams.load(judging), streams.load(judging.model_copy(update={"data": theirs}))
    is_one_source = (ours.name, ours.path) == (theirs.name, theirs.path)
    # A number of tasks draws other classes on each seed. Only classes that are named stay apart.
    stay_apart = not (search.vary_data and (ours.draws_order or theirs.draws_order))
    if is_one_source and not (ours.labelled and stay_apart and _classes(judged).isdisjoint(_classes(tuned))):
        if not ours.holdout:
            raise BadInput(
                "no image is held out, so the winners would be judged on the images that chose them. "
                "Set data.holdout=0.2, or give `tuning` other data, or set trials=0 to tune nothing"
            )
        moved = [key for key in ("seed", "per_class", "holdout") if getattr(ours, key) != getattr(theirs, key)]
        moved += ["reserve"] if (ours.reserve or RESERVE) != (theirs.reserve or RESERVE) else []
        if moved:
            raise BadInput(f"with another data.{moved[0]}, the search would see the images that are to judge it")
        return True
    seen = {hash(image.tobytes()) for array in tuned.list_arrays() for image in array}
    scored = [image for whole in judged.tasks for task in whole.scored_tasks for image in task.scored.inputs]
    if (common := sum(hash(image.tobytes()) in seen for image in scored)) > STRAY_COPIES * len(scored):
        raise BadInput(f"the tuning data holds {common} of the {len(scored)} images that are to judge the winners")
    return False


def _classes(stream: Stream) -> set[int | str]:
    """A supervised stream numbers its classes afresh, but has their names."""
    tasks = [task for whole in stream.tasks for task in whole.scored_tasks]
    return {name for task in tasks for name in task.classes or np.asarray(task.scored.labels).tolist()}


def run_all(study: Study, experiment: Experiment, machines: Machines) -> dict[str, Result]:
    """One after another, each on all the study's machines."""
    if not study.searches:
        return {}
    from fbcc.roots.tune.search import run

    lent = machines if study.base.scale.workers else None  # Without Ray, a search chooses its own number of cores.
    return {name: run(search, experiment.streams, time.monotonic(), lent) for name, search in study.searches.items()}


def stored(study: Study, streams: Streams) -> dict[str, Result]:
    """The results that its searches have so far."""
    files = {name: streams.workspace.search(search.name) / "result.json" for name, search in study.searches.items()}
    return {name: storage.read_record(file) for name, file in files.items() if file.exists()}


def with_winners(study: Study, found: Mapping[str, Result], streams: Streams) -> Study:
    def tuned(variant: Variant) -> Variant:
        if not (variant.search and variant.levels["variant"] in found):
            return variant
        chosen = effort(found[variant.levels["variant"]])["chosen"]
        winner = Variant.from_changes(variant.name, layered(variant.changes, chosen), variant.levels, study, streams)
        return replace(winner, search=variant.search, chosen=chosen)

    return replace(study, variants=list(map(tuned, study.variants)))


def effort(search: Result) -> dict[str, Any]:
    """A search's result in brief."""
    winner = search["trials"][search["best"]["trial"]]
    spent = {"name": search["name"], "trials": len(search["trials"]), "seconds": search["seconds"]}
    return spent | {"trial": winner["number"], "chosen": winner["chosen"], "report": search["report"]}


def best_so_far(search: Result) -> Iterator[tuple[int, float, float]]:
    """From its first complete trial on: the trials and seconds spent, and the best score among them."""
    direction, seconds, values = sign(search["objectives"][0]), 0.0, []
    for trial in search["trials"]:
        seconds += trial["seconds"] or 0
        if trial["state"] == "complete" and trial["inside"]:
            values.append(direction * trial["value"])
        if values:
            yield trial["number"] + 1, seconds, direction * max(values)
