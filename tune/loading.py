"""Reading a search from its file and the command line, and checking it before anything starts."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat, flatten, nest
from fbcc.config.plan import Plan
from fbcc.config.reading import Source
from fbcc.evaluation import results
from fbcc.experiments.ledger import Evidence
from fbcc.experiments.spec import (
    Spec,
    can_run,
    describe_no_effect,
    has_effect,
    pop_prefixed,
    read_experiment_file,
    read_spec,
)
from fbcc.runs import checks
from fbcc.runs.config import Config
from fbcc.runs.identity import has_begun
from fbcc.runs.streams import Streams

from . import space as spaces
from . import trials as trial_files
from .precedents import SearchRecording, WarmStart
from .settings import SearchSettings
from .space import Space
from .spec import Search

log = logging.getLogger(__name__)

SEARCHES = Path(__file__).parent / "searches"
BLOCKS = ("space", "limits")
OPEN_ENDED = 1000
"""The most trials of a search that its budget or its grid ends."""


def load(source: Source, overrides: Flat, streams: Streams, study: Spec | None = None, beside: Path = Path()) -> Search:
    """Read and check a search. One that is part of a `study` is looked for `beside` that one's file."""
    workspace, overrides = streams.workspace, dict(overrides)
    file = read_experiment_file("tune", source, overrides, SEARCHES, workspace, beside)
    in_overrides = spaces.flatten_entries(nest(pop_prefixed(dict(overrides), "space")))
    entries, limits = _take_blocks(file.content, overrides)
    settings, spec = read_spec(file, overrides, SearchSettings, BLOCKS, streams, study)
    if _is_open_ended(flatten(file.content), overrides):
        settings = settings.model_copy(update={"trials": OPEN_ENDED})
    spec = replace(spec, model_name=settings.register_as or spec.model_name)
    entries = {key: _borrow(key, entry, file.plan) for key, entry in entries.items()}
    space = spaces.parse(entries, schema.fields(Config), spec.base.flat())
    if settings.sampler == "grid":
        space.require_grid()

    checks.check_run(spec.base, streams)
    space = _narrow_joint_choices(space, spec, overrides.keys(), in_overrides.keys(), streams)
    metrics = streams.preview(spec.base).metrics
    recording_folder = Path() if "follow" in overrides else file.folder
    warm_start = None
    if settings.start_from not in (None, spec.name):
        warm_start = WarmStart.load(str(settings.start_from), spec.base.data, streams)
        spec = replace(spec, ledger=spec.ledger | warm_start.ledger)
    search = Search(
        **vars(spec),
        settings=settings,
        space=space,
        objectives=_resolve_objectives(settings.objective, metrics, spec.plan),
        limits=_resolve_limits(limits, metrics),
        tasks=streams.count_tasks(spec.base),
        begun=trial_files.load(workspace.search_folder(spec.name)),
        warm_start=warm_start,
        recording=SearchRecording.read(recording_folder / settings.follow) if settings.follow else None,
    )
    if settings.select.within and not results.is_score(search.objectives[0]):
        raise BadInput(f"select.within is in points of a score, and {search.objectives[0]} is none")
    search = _set_reserved_images_aside(search, streams)
    search.screen(streams).index(search.configure_trial({}))  # Refuses data that leaves no image to reserve.
    if not has_begun(workspace.search_folder(spec.name)):  # One that has begun can always go on.
        _require_effect(search, streams)
    for config in search.list_corners():
        if config.plugin_names() != spec.base.plugin_names():
            checks.check_run(config, streams)
    if not study:
        checks.warn_of_unweighted_losses(search.list_corners())
    return search


def read_additions(source: Source, overrides: Flat, streams: Streams, study: Spec, beside: Path) -> Flat:
    """Return what a search's files add to the base of its study, whether or not it is to run."""
    overrides = {key: value for key, value in overrides.items() if key != "trials"}
    file = read_experiment_file("tune", source, overrides, SEARCHES, streams.workspace, beside)
    _take_blocks(file.content, overrides)
    return read_spec(file, overrides, SearchSettings, BLOCKS, streams, study)[1].added


def _take_blocks(content: dict[str, Any], overrides: Flat) -> tuple[Flat, Flat]:
    """Take the space's entries and the limits out of a file and its overrides."""
    # A setting fixed on the command line is no longer searched, unless that gives its space too.
    entries = spaces.flatten_entries(content.pop("space", {}))
    entries = {key: entry for key, entry in entries.items() if key not in overrides}
    entries |= spaces.flatten_entries(nest(pop_prefixed(overrides, "space")))
    entries = {key: entry for key, entry in entries.items() if entry is not None}
    in_file = flatten({key: content.pop(key) for key in list(content) if key.partition(".")[0] == "limits"})
    return entries, pop_prefixed(in_file, "limits") | pop_prefixed(overrides, "limits")


def _borrow(key: str, entry: Any, plan: Plan) -> Any:
    """Return a space's entry, which `{from: SEARCH}` takes from a shipped search."""
    if not (isinstance(entry, Mapping) and "from" in entry):
        return entry
    entries = spaces.flatten_entries(plan.load_file(str(entry["from"]), SEARCHES, "search")["space"])
    if key not in entries:
        raise BadInput(f"space.{key}: the search {entry['from']} varies only {', '.join(entries)}")
    return entries[key]


def _narrow_joint_choices(
    space: Space, spec: Spec, fixed: Collection[str], typed: Collection[str], streams: Streams
) -> Space:
    """Take the `fixed` settings out of joint choices that were not `typed` too, and fit optional ones to the data."""
    dimensions = {}
    for name, dimension in space.dimensions.items():
        narrowed = dimension
        if dimension.is_joint and name not in typed:
            narrowed = dimension.narrow(dimension.values, set(dimension.keys) - set(fixed))
        if dimension.is_optional:
            possible = [choice for choice in narrowed.values if can_run(choice, spec, streams)]
            configs = list(map(spec.config, possible))
            keys = [key for key in narrowed.keys if any(has_effect(key, config, streams) for config in configs)]
            narrowed = narrowed.narrow(possible, keys)
        if narrowed == dimension or len(narrowed.values) > 1:
            dimensions[name] = narrowed
        else:
            log.info("With this data and these settings there is no choice of %s, so it is not searched", name)
    return Space(dimensions)


def _is_open_ended(in_file: Flat, overrides: Flat) -> bool:
    """Return whether a budget or a grid ends the search. `trials` does instead, if it is set there or later."""

    def has_other_end(layer: Flat) -> bool:
        return bool(layer.get("budget.minutes")) or layer.get("sampler") == "grid"

    has_trial_count = "trials" in overrides or ("trials" in in_file and not has_other_end(overrides))
    return has_other_end(in_file | overrides) and not has_trial_count


def _resolve_objectives(names: str | list[str] | None, metrics: list[str], plan: Plan) -> list[str]:
    if not names:
        names = plan.defaults["objective"] = next(name for name in results.DEFAULT_METRICS if name in metrics)
    return [results.expand_metric_name(name, metrics) for name in ([names] if isinstance(names, str) else names)]


def _resolve_limits(limits: Flat, metrics: list[str]) -> dict[str, float]:
    counts = [metric for metric in metrics if metric.startswith("parameters/")]
    return {
        results.expand_metric_name(name, counts): schema.coerce(FieldInfo(annotation=float), f"limits.{name}", limit)
        for name, limit in limits.items()
    }


def _require_effect(search: Search, streams: Streams) -> None:
    corners = search.list_corners()
    for key, dimension in search.space.by_setting.items():
        if not any(has_effect(key, config, streams) for config in corners if dimension.is_active(config.flat())):
            raise BadInput(f"space.{describe_no_effect(key, search.base)}. Leave it out, or give it a `when`")


def _set_reserved_images_aside(search: Search, streams: Streams) -> Search:
    """Where trials cut the data differently, keep what one of them reserves out of what another scores."""
    on_data = {key: dimension for key, dimension in search.space.by_setting.items() if key.startswith("data.")}
    if not on_data or search.plan.is_legacy or search.base.data.without_reserved:
        return search
    reserved = search.plan_ledger(["reserved"], streams)
    corners = [config.data for config in search.list_corner_trials()]
    ranges = [key for key, dimension in on_data.items() if dimension.kind != "choices"]
    if ranges and Evidence.measure(reserved, corners, "scored", streams).spent:
        raise BadInput(f"space.{ranges[0]} changes which images are reserved, so list its values, as in [a, b]")
    return replace(search, set_aside=reserved)
