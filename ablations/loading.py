"""Reading a study from its file and the command line, and checking it before anything starts."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fbcc.roots.tune.spec import Search

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, did_you_mean, flatten, nest
from fbcc.config.reading import Source
from fbcc.evaluation import results
from fbcc.experiments.ledger import Ledger
from fbcc.experiments.spec import (
    ExperimentFile,
    Spec,
    describe_no_effect,
    has_effect,
    pop_prefixed,
    read_experiment_file,
    read_spec,
)
from fbcc.runs import checks
from fbcc.runs import plan as plans
from fbcc.runs.config import Config
from fbcc.runs.identity import has_begun
from fbcc.runs.key import RunKey
from fbcc.runs.streams import Streams

from . import datasets, earlier_searches, searches, winner
from . import grid as grids
from .entries import Entry
from .published import find_published
from .settings import StudySettings
from .spec import Study, Variant

log = logging.getLogger(__name__)

STUDIES = Path(__file__).parent / "studies"
SEEDS_FOR_SEARCHES = 100


class Blocks(NamedTuple):
    """The parts of a study's file that are no settings."""

    variants: dict[str, Any]
    grid: Flat
    tuning: Flat
    published: dict[str, Any]
    tables: dict[str, Any]


def load(source: Source, overrides: Flat, streams: Streams) -> list[Study]:
    """Return a study's columns. One without `datasets` is its only column, unless its variants differ in their data."""
    overrides = dict(overrides)
    file = read_experiment_file("ablate", source, overrides, STUDIES, streams.workspace)
    blocks = Blocks(*(_pop_block(file.content, key) for key in Blocks._fields))
    tuned_on = (file.content | overrides).get("tuned_on")
    by_name = datasets.read_block(_pop_block(file.content, "datasets"), overrides, tuned_on)
    _require_known_rows(blocks, by_name.values())
    if not by_name:
        return datasets.split_by_data_set(_load_column(file, blocks, overrides, streams))

    file = file._replace(datasets=list(by_name))
    loaded: dict[str, Study] = {}
    for name in sorted(by_name, key=lambda name: name != tuned_on):
        settings = dict(by_name[name])
        borrowed = loaded[tuned_on].searches if tuned_on in loaded else {}
        own_blocks = blocks._replace(variants=blocks.variants | _pop_block(settings, "variants"))
        try:
            loaded[name] = _load_column(file, own_blocks, overrides | settings, streams, name, borrowed)
        except BadInput as error:
            raise BadInput(f"in the data set {name}: {error}") from error
    searches.require_distinct_names(search for study in loaded.values() for search in study.searches.values())
    return [part for name in by_name for part in datasets.split_by_data_set(datasets.name_column(loaded[name], name))]


def _load_column(
    file: ExperimentFile,
    blocks: Blocks,
    overrides: Flat,
    streams: Streams,
    dataset: str | None = None,
    borrowed: Mapping[str, Search] = {},
) -> Study:
    """Load the study on one data set. It may have `borrowed` the searches of another."""
    overrides, entries = dict(overrides), blocks.variants
    grid = flatten(blocks.grid) | pop_prefixed(overrides, "grid")
    tuning = flatten(blocks.tuning) | pop_prefixed(overrides, "tuning")
    put_back: dict[str, Flat] = {}
    if "search" in file.content | overrides:
        if entries or grid or dataset or "base" in file.content | overrides:
            raise BadInput("a study of a search's winner makes its own base and variants, so it takes none")
        name = (file.content | overrides)["search"]
        base, put_back = winner.load_winner(name, overrides, streams.workspace)
        file = file._replace(content=file.content | {"base": base})
        entries = winner.make_variants(put_back)
    winners: dict[str, Flat] = {}
    if "searches" in file.content | overrides:
        winners = earlier_searches.load_winners((file.content | overrides)["searches"], overrides, streams.workspace)
        file = file._replace(content={"base": nest(next(iter(winners.values())))} | file.content)
    settings, spec = read_spec(file, overrides, StudySettings, [*Blocks._fields, "datasets"], streams)
    if winners:
        if taken := winners.keys() & entries.keys():
            raise BadInput(f"{min(taken)} is both a variant and one of the `searches`")
        spec = earlier_searches.mark_as_tuned(spec, winners, streams)
        entries = {name: earlier_searches.list_changes(found, spec) for name, found in winners.items()} | entries

    parsed = {name: Entry.parse(name, entry) for name, entry in entries.items()}
    parsed = {name: entry for name, entry in parsed.items() if not entry.is_optional or entry.can_run(spec, streams)}
    tuning |= {} if settings.trials is None else {"trials": settings.trials}
    variant_changes, tuned = searches.read_variants(parsed, tuning, spec, streams, file.folder, dataset, borrowed)
    if settings.trials and not tuned:
        raise BadInput("`trials` is for variants that are searches, and this study has none")
    spec = _score_on_reserved_images(spec, tuned, streams)
    if put_back:
        spec = replace(spec, source=f"the winner of {settings.search}")
    first_seed = max(spec.base.seed, _find_last_tuning_seed(spec, tuned) + 1)
    seeds = list(range(first_seed, first_seed + settings.seeds))

    own_grids = {name: entry.grid for name, entry in parsed.items()}
    for name, changes in variant_changes.items():
        axes = grid | own_grids[name]
        grids.require_no_overlap(name, changes, axes, only_warn=spec.plan.grid_may_override_variants)
        grids.require_no_overlap(name, tuned[name].space.by_setting if name in tuned else (), axes, only_warn=False)
    cells = grids.expand(variant_changes, grid, own_grids, streams.count_tasks(spec.base), settings.seeds)
    spec = _inherit_from_searches(spec, tuned, [cell.changes for cell in cells.values()], seeds, streams)
    variants = []
    for name, (changes, levels, point) in cells.items():
        variant = Variant.from_changes(name, changes, levels, spec, streams)
        variants.append(replace(variant, point=point, search=tuned.get(variant.entry)))
    may_go_on = has_begun(streams.workspace.study_folder(spec.name))
    if not (put_back or winners or may_go_on):
        _require_effect([variant for variant in variants if not variant.search], streams)
    factors = {key: list(dict.fromkeys(variant.levels[key] for variant in variants)) for key in variants[0].levels}
    tables = {title: _list_rows(names, variants) for title, names in blocks.tables.items()}
    reference = _find_reference(settings.reference, variants, spec.base)
    variants.sort(key=lambda variant: variant is not reference)
    _check_variants(variants)

    objective = next((search.objectives[0] for search in tuned.values()), spec.base.tuned.objective)
    if "metrics" in overrides or (file.user_file and "metrics" in file.content):
        objective = None  # The user's own order stands.
    metrics = settings.metrics or (spec.base.tuned.objective if put_back else None)
    on_preset = spec.source == spec.preset and settings.base == spec.preset
    departures = _find_departures(spec) if on_preset else {}
    same_benchmark = on_preset and not departures.keys() & {"data.name", "data.tasks", "data.imbalanced"}
    return Study(
        **vars(spec),
        seeds=seeds,
        variants=variants,
        factors=factors,
        tables=tables,
        metrics=_choose_metrics(metrics, objective, reference.config, spec, streams),
        published=find_published(blocks.published, spec.source if same_benchmark else None, dataset),
        departures=departures,
        note=settings.note,
        builds_on=[*winners, *filter(None, [settings.search])],
        put_back=put_back,
    )


def _require_known_rows(blocks: Blocks, columns: Iterable[Flat]) -> None:
    known = [*blocks.variants, *(name for column in columns for name in column.get("variants", ()))]
    for title, names in blocks.tables.items():
        if not isinstance(names, list):
            raise BadInput(f"tables.{title} must be a list of variants")
        if unknown := [str(name) for name in names if name not in known]:
            raise BadInput(f"tables.{title}: {unknown[0]} is not a variant.{did_you_mean(unknown[0], known)}")


def _list_rows(names: list[str], variants: list[Variant]) -> list[str]:
    """Return the names of a table's rows. One that an optional variant does not fill may still quote a figure."""
    rows = []
    for name in names:
        rows += [variant.name for variant in variants if variant.entry == name] or [name]
    return rows


def _score_on_reserved_images(spec: Spec, tuned: dict[str, Search], streams: Streams) -> Spec:
    """Score only the reserved images, if the others help to choose the base or a variant."""
    shares_classes = any(searches.shares_classes(search, spec.base, streams) for search in tuned.values())
    reserve = spec.get_reserve(spec.base)
    if not (reserve and (shares_classes or spec.base.tuned.objective)):
        return spec
    scoring = {"data.reserve": reserve, "data.only_reserved": True}
    return replace(spec, raw_settings=spec.raw_settings | scoring, base=spec.config(scoring))


def _inherit_from_searches(
    spec: Spec, tuned: dict[str, Search], variants: list[Flat], seeds: list[int], streams: Streams
) -> Spec:
    """Add the images that the study's searches may score to its ledger."""
    if not tuned:
        return spec
    ledger = Ledger()
    for search in tuned.values():
        ledger |= search.ledger | search.plan_ledger(["scored", "reserved"], streams)
    if not spec.plan.is_legacy:
        on_data = [{key: value for key, value in changes.items() if key.startswith("data.")} for changes in variants]
        configs = [spec.with_seed(config, seed) for config in map(spec.config, on_data) for seed in seeds]
        searches.require_mostly_unseen(ledger, spec, configs, streams)
    return replace(spec, ledger=spec.ledger | ledger)


def _find_last_tuning_seed(spec: Spec, tuned: dict[str, Search]) -> int:
    """Return the highest seed that tuning may use. It leaves room, so the study keeps its seeds when a search grows."""
    search_seeds = [
        search.base.seed + max(SEEDS_FOR_SEARCHES - 1, search.settings.select.seeds * search.settings.select.rounds)
        for search in tuned.values()
    ]
    base_seed = spec.base.tuned.last_seed
    return max([-1 if base_seed is None else base_seed, *search_seeds])


def _check_variants(variants: list[Variant]) -> None:
    """Refuse a reference that cannot train, and warn of variants that must fail or cannot differ."""
    if variants[0].refusal:
        raise BadInput(f"{variants[0].name}: {variants[0].refusal}")
    fixed = [variant for variant in variants if not variant.search]
    for variant in fixed:
        if variant.refusal:
            log.warning("%s will be shown as failed: %s", variant.name, variant.refusal)
        first = next(other for other in fixed if other.computation == variant.computation)
        if first is not variant and variant.point.keys() <= variant.levels.keys():  # Its own grid may pass the base.
            log.warning("%s is the same computation as %s, so they cannot differ", variant.name, first.name)
    searched = [config for variant in variants if variant.search for config in variant.search.list_corners()]
    checks.warn_of_unweighted_losses([*(variant.config for variant in fixed), *searched])


def _choose_metrics(
    requested: str | list[str] | None, objective: str | None, reference: Config, spec: Spec, streams: Streams
) -> list[str]:
    """Return the full names of the study's metrics. The tuning `objective` leads them, if the study measures it."""
    measured = streams.preview(reference).metrics
    if not requested:
        first, second = ("class_il", "task_il") if reference.method.supervised else ("known", "global")
        defaults = [name for name in (f"{first}/acc", f"{first}/forgetting", f"{second}/acc") if name in measured]
        requested = spec.plan.defaults["metrics"] = defaults or ["label_free/score"]
    if isinstance(requested, str):
        requested = [requested]
    names = [results.expand_metric_name(name, measured) for name in requested]
    return list(dict.fromkeys([objective, *names])) if objective and objective in measured else names


def _find_departures(spec: Spec) -> Flat:
    preset = RunKey.from_config(plans.configure(spec.plan, spec.plan.load_preset(spec.preset))).settings
    preset |= {
        key: spec.base.flat()[key] for key in ("data.tasks", "data.holdout") if spec.raw_settings.get(key) is None
    }
    settings = RunKey.from_config(spec.base).settings
    return {key: value for key, value in settings.items() if key != "seed" and preset.get(key, value) != value}


def _pop_block(content: dict[str, Any], key: str) -> dict[str, Any]:
    block = content.pop(key, None) or {}
    if not isinstance(block, Mapping):
        raise BadInput(f"{key} must hold `name: ...` entries")
    return {str(name): value for name, value in block.items()} | pop_prefixed(content, key)


def _require_effect(variants: list[Variant], streams: Streams) -> None:
    """Refuse a setting that is all that tells two variants apart, and that does nothing wherever it is set."""

    def is_effective(key: str) -> bool:
        setters = [variant for variant in variants if key in variant.changes]
        return any(variant.refusal or has_effect(key, variant.config, streams) for variant in setters)

    changed = dict.fromkeys(key for variant in variants for key in variant.changes)
    unused = [key for key in changed if not is_effective(key)]
    first_by_settings: dict[str, Variant] = {}
    for variant in variants:
        others = {key: value for key, value in variant.config.flat().items() if key not in unused}
        first = first_by_settings.setdefault(repr(others), variant)
        for key in unused:
            if first.changes.get(key) != variant.changes.get(key):
                raise BadInput(f"{first.name} and {variant.name} are the same: {describe_no_effect(key, first.config)}")


def _find_reference(name: str | None, variants: list[Variant], base: Config) -> Variant:
    if name is None:
        return next((variant for variant in variants if variant.config == base and not variant.search), variants[0])
    by_name = {datasets.name_row(variant): variant for variant in reversed(variants)}
    by_name |= {variant.name: variant for variant in variants}
    if name not in by_name:
        raise BadInput(f"reference={name} is not a variant.{did_you_mean(name, by_name)}")
    return by_name[name]
