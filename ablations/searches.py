"""Variants that are searches. Each is an ordinary search in the workspace, and its winner is then the variant."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from fbcc.roots.tune import loading
from fbcc.roots.tune.spec import Search

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat
from fbcc.config.layers import merge_layers
from fbcc.data.settings import DataSettings
from fbcc.evaluation.results import metric_sign
from fbcc.experiments.ledger import Images, Ledger
from fbcc.experiments.runner import Machines
from fbcc.experiments.spec import Spec, require_none_shared
from fbcc.runs.config import Config, list_known_settings
from fbcc.runs.run import Result
from fbcc.runs.streams import Streams

from .entries import Entry
from .spec import Study, Variant

MAX_SHARE_OF_COPIES = 0.05
"""The largest share of the judging images that the searches may hold. Two halves of a real data set share a few."""


def read_variants(
    entries: Mapping[str, Entry],
    tuning: Flat,
    study: Spec,
    streams: Streams,
    beside: Path,
    dataset: str | None,
    borrowed: Mapping[str, Search],
) -> tuple[dict[str, Flat], dict[str, Search]]:
    """Return the settings that each variant changes before any tuning, and the search of each that has one.

    A variant takes its search from those `borrowed` from another data set, if it is among them.
    """
    changes, searches, with_fixed_trials = {}, {}, set(borrowed)
    for name, (variant_settings, source, *_) in entries.items():
        if source is None:
            changes[name] = variant_settings
            continue
        try:
            full_name = f"{dataset}.{name}" if dataset else name
            overrides = _make_search_overrides(full_name, tuning | variant_settings, study)
            if name in borrowed:
                searches[name] = borrowed[name]
            elif str(overrides.get("trials")) != "0":
                search = loading.load(source, overrides, streams, study, beside)
                searches[name] = _hide_reserved_images(search, study, streams)
            added = loading.read_additions(source, overrides, streams, study, beside)
        except BadInput as error:
            raise BadInput(f"in the variant {name}: {error}") from error
        run_settings = {key: value for key, value in variant_settings.items() if key in list_known_settings()}
        changes[name] = merge_layers(added, run_settings)
        if "trials" in variant_settings:
            with_fixed_trials.add(name)
    require_distinct_names(searches.values())
    return changes, _equalise_trials(searches, with_fixed_trials)


def require_distinct_names(searches: Iterable[Search]) -> None:
    by_name: dict[str, Search] = {}
    for search in searches:
        if by_name.setdefault(search.name, search) is not search:
            raise BadInput("the names of two data sets, or of two searches, differ only in punctuation")


def _make_search_overrides(name: str, overrides: Flat, study: Spec) -> Flat:
    """Return what `fbcc tune` would be given."""
    require_none_shared(overrides)
    safe_name = re.sub(r"[^\w.=+-]+", "-", name)
    return overrides | {"name": f"{study.name}.{safe_name}"}


def _hide_reserved_images(search: Search, study: Spec, streams: Streams) -> Search:
    """Keep a search from scoring the reserved images, if the study is to judge on those."""
    if not shares_classes(search, study.base, streams):
        return search
    hidden = {"data.without_reserved": True, "data.only_reserved": False}
    return replace(search, raw_settings=search.raw_settings | hidden, base=search.config(hidden))


def _equalise_trials(searches: dict[str, Search], with_fixed_trials: set[str]) -> dict[str, Search]:
    """Give every search the largest number of trials, unless the study fixes its number or a budget or grid ends it."""
    counts = {name: search.settings.trials for name, search in searches.items() if name not in with_fixed_trials}
    counts = {name: count for name, count in counts.items() if count != loading.OPEN_ENDED}
    update = {"trials": max(counts.values(), default=0)}
    return {
        name: replace(search, settings=search.settings.model_copy(update=update)) if name in counts else search
        for name, search in searches.items()
    }


def shares_classes(search: Search, judging: Config, streams: Streams) -> bool:
    """Return whether a search tunes on the classes that judge it, so that only their reserved images can judge it."""
    test_data, tuning_data = judging.data, search.base.data
    if (test_data.name, test_data.path) != (tuning_data.name, tuning_data.path):
        return False
    # A number of tasks draws other classes on each seed. Only classes that are named stay apart.
    draws_classes = search.vary_data and (test_data.draw_changes_order or tuning_data.draw_changes_order)
    if draws_classes or not test_data.labelled:
        return True
    return bool(_collect_classes(test_data, streams) & _collect_classes(tuning_data, streams))


def _collect_classes(data: DataSettings, streams: Streams) -> set[int]:
    return {label for task in streams.cut(data)[0].tasks for label in np.asarray(task.scored.labels).tolist()}


def require_mostly_unseen(ledger: Ledger, study: Spec, configs: list[Config], streams: Streams) -> None:
    """Refuse a study that would have to leave out many of its images, because its searches score them."""
    judging = Images.collect([config.data for config in configs], ["scored"], study.screen(streams))
    seen, total = ledger.holds(judging.digests, judging.sketches).sum(), len(judging.digests)
    if seen > MAX_SHARE_OF_COPIES * total:
        raise BadInput(
            f"the tuning data holds {seen} of the {total} images that are to judge the winners. "
            "Tune on other images, or on the study's own data with the same data.seed, data.holdout and data.per_class"
        )


def list_distinct(columns: Sequence[Study]) -> list[Search]:
    """List the searches of all the columns, which may share them."""
    return list({search.name: search for study in columns for search in study.searches.values()}.values())


def run_all(columns: Sequence[Study], streams: Streams, machines: Machines) -> dict[str, Result]:
    """Run the searches one after another, each on all the study's machines, and return their results by name."""
    if not (distinct := list_distinct(columns)):
        return {}
    from fbcc.roots.tune.search import run

    lent = machines if columns[0].base.scale.workers else None  # Without Ray, a search chooses its number of cores.
    return {search.name: run(search, streams, time.monotonic(), lent) for search in distinct}


def with_stored_winners(study: Study, streams: Streams) -> Study:
    """Return the study with the winners that its searches found in earlier commands."""
    results = {}
    for search in study.searches.values():
        if (file := streams.workspace.search_folder(search.name) / "result.json").exists():
            results[search.name] = storage.read_record(file)
    return with_winners(study, results, streams)


def with_winners(study: Study, results: Mapping[str, Result], streams: Streams) -> Study:
    """Return the study with each finished search's winner as its variant."""

    def apply_winner(variant: Variant) -> Variant:
        if not (variant.search and variant.search.name in results):
            return variant
        chosen = summarise_search(results[variant.search.name])["chosen"]
        changes = merge_layers(variant.changes, chosen)
        winner = Variant.from_changes(variant.full_name, changes, variant.levels, study, streams)
        return replace(winner, name=variant.name, point=variant.point, search=variant.search, chosen=chosen)

    return replace(study, variants=list(map(apply_winner, study.variants)))


def summarise_search(search: Result) -> dict[str, Any]:
    winner = search["trials"][search["best"]["trial"]]
    spent = {"name": search["name"], "trials": len(search["trials"]), "seconds": search["seconds"]}
    return spent | {"trial": winner["number"], "chosen": winner["chosen"], "report": search["report"]}


def trace_best_score(search: Result) -> Iterator[tuple[int, float, float]]:
    """Yield the trials and seconds spent, and the best score so far, from the first complete trial on."""
    direction, seconds, values = metric_sign(search["objectives"][0]), 0.0, []
    for trial in search["trials"]:
        seconds += trial["seconds"] or 0
        if trial["state"] == "complete" and trial["inside"]:
            values.append(direction * trial["value"])
        if values:
            yield trial["number"] + 1, seconds, direction * max(values)
