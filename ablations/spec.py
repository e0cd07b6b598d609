"""A study as its file and the command line describe it, checked before anything starts."""

import itertools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field
from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat, flatten, nearest
from fbcc.groups.plan import (
    RESERVE,
    SHARED,
    GroupSettings,
    Spec,
    command_line,
    has_effect,
    no_effect,
    open_file,
    read_spec,
    require_no_bounds,
    take,
)
from fbcc.runs import checks
from fbcc.runs import plan as plans
from fbcc.runs.config import Config
from fbcc.runs.identity import has_begun
from fbcc.runs.streams import Streams
from fbcc.training import results

log = logging.getLogger(__name__)

STUDIES = Path(__file__).parent / "studies"
MAX_RUNS = 2000


class StudySettings(GroupSettings):
    seeds: int = Field(5, ge=1, le=MAX_RUNS)
    """Runs of each variant, from `seed` upwards. Raise it to extend a finished study."""
    reference: str | None = None
    """The variant that the others are compared with. Default: the one that equals the base, or else the first."""
    metrics: str | list[str] | None = None
    """What is compared. Default: `known`, its forgetting and `global`; or `class_il`, its forgetting and `task_il`."""
    note: str | None = None
    """Printed under the report's tables."""


@dataclass(frozen=True)
class Variant:
    name: str
    changes: Flat
    config: Config
    refusal: str | None
    """Why it cannot train on this data."""
    levels: dict[str, str]
    """Its value of each factor. The factors are the grid's settings, and `variant` if there are named ones."""
    computation: str
    """Equal for variants whose settings show that they must give the same runs."""

    @property
    def label(self) -> str:
        """For MLflow's table, which cuts a name's end off. A long one has its values before their settings."""
        words = [word.rpartition("=") for word in self.name.split()]
        keys = ", ".join(key for key, *_ in words if key)
        return f"{' '.join(value for *_, value in words)} ({keys})" if keys and len(self.name) > 12 else self.name


@dataclass(frozen=True)
class Study(Spec):
    source: str
    """The preset or file that the base comes from."""
    seeds: list[int]
    variants: list[Variant]
    """The reference first."""
    factors: dict[str, list[str]]
    """Each one's levels, in the order written."""
    metrics: list[str]
    published: dict[str, dict[str, float]]
    """By variant and metric, as fractions."""
    departures: Flat
    """Where the base differs from the preset, and so from what any published figure describes."""
    note: str | None = None

    @property
    def varied(self) -> list[str]:
        """The settings that any variant changes."""
        return list(dict.fromkeys(key for variant in self.variants for key in variant.changes))


def load(source: str, overrides: Flat, streams: Streams) -> Study:
    command, overrides = command_line("ablate", source, overrides), dict(overrides)
    file = open_file(source, overrides, STUDIES, "study", streams.workspace.study)
    named, grid, published = (_block(file.content, key) for key in ("variants", "grid", "published"))
    grid = flatten(grid) | flatten(take(overrides, "grid"))
    settings, spec = read_spec(command, file, overrides, StudySettings, ["variants", "grid"])

    require_no_bounds("grid", grid)
    _require_apart(named, grid, only_warn=spec.plan.is_recovered)
    tuned = spec.base.tuned
    if tuned.objective and spec.base.data.holdout:  # All other held-out images helped to choose the base.
        scoring = {"data.reserve": spec.base.data.reserve or RESERVE, "data.only_reserved": True}
        spec = replace(spec, written=spec.written | scoring, base=spec.config(scoring))
    first_seed = spec.base.seed if tuned.last_seed is None else max(spec.base.seed, tuned.last_seed + 1)

    expanded = _expand(named, grid, len(streams.of(spec.base).tasks), settings.seeds)
    variants = [_variant(name, changes, levels, spec, streams) for name, (changes, levels) in expanded.items()]
    if not has_begun(streams.workspace.study(spec.name)):  # One that has begun can always go on.
        _require_effect(variants, streams)
    factors = {key: list(dict.fromkeys(variant.levels[key] for variant in variants)) for key in variants[0].levels}
    reference = _reference(settings.reference, variants, spec.base)
    variants.sort(key=lambda variant: variant is not reference)
    for variant in variants:
        if variant.refusal and variant is reference:
            raise BadInput(f"{variant.name}: {variant.refusal}")
        if variant.refusal:
            log.warning("%s will be shown as failed: %s", variant.name, variant.refusal)
        twin = next(other for other in variants if other.computation == variant.computation)
        if twin is not variant:
            log.warning("%s is the same computation as %s, so they cannot differ", variant.name, twin.name)
    checks.warn_of_unweighted_losses(variant.config for variant in variants)

    chose_metrics = "metrics" in overrides or (file.path.parent != STUDIES and "metrics" in file.content)
    on_preset = settings.base == spec.preset
    departures = _departures(spec) if on_preset else {}
    same_benchmark = on_preset and not departures.keys() & {"data.name", "data.tasks", "data.imbalanced"}
    return Study(
        **vars(spec),
        source=settings.base,
        seeds=list(range(first_seed, first_seed + settings.seeds)),
        variants=variants,
        factors=factors,
        metrics=_metrics(settings.metrics, reference.config, spec, streams, may_lead=not chose_metrics),
        published=_figures(published.get(settings.base, {}) if same_benchmark else {}),
        departures=departures,
        note=settings.note,
    )


def _metrics(
    written: str | list[str] | None, reference: Config, spec: Spec, streams: Streams, *, may_lead: bool
) -> list[str]:
    """A tuned base's objective `may_lead` them, unless the user chose them."""
    measured = streams.preview(reference).metrics
    if not written:
        first, second = ("class_il", "task_il") if reference.method.supervised else ("known", "global")
        usual = [name for name in (f"{first}/acc", f"{first}/forgetting", f"{second}/acc") if name in measured]
        written = spec.plan.defaults["metrics"] = usual or ["label_free/score"]
    names = [results.full_name(name, measured) for name in ([written] if isinstance(written, str) else written)]
    objective = spec.base.tuned.objective
    return list(dict.fromkeys([objective, *names])) if objective in measured and may_lead else names


def _departures(spec: Spec) -> Flat:
    preset = plans.configure(spec.plan, spec.plan.preset(spec.preset)).outcome_settings()
    settings = spec.base.outcome_settings()
    return {key: value for key, value in settings.items() if key != "seed" and preset.get(key, value) != value}


def _block(written: dict[str, Any], key: str) -> dict[str, Any]:
    block = written.pop(key, None) or {}
    if not isinstance(block, Mapping):
        raise BadInput(f"{key} must hold `name: ...` entries")
    return {str(name): value for name, value in block.items()}


def _require_apart(named: dict[str, Any], grid: Flat, *, only_warn: bool) -> None:
    """Refuse a grid that would replace a variant's own value."""
    axes = {key.removesuffix(".range") for key in grid}
    for name, changes in named.items():
        for key in axes & flatten(changes if isinstance(changes, Mapping) else {}).keys():
            message = f"the grid would replace {key} in the variant {name}. Set it in only one of the two"
            if not only_warn:
                raise BadInput(message)
            log.warning("%s", message)


def _expand(named: dict[str, Any], grid: Flat, tasks: int, seeds: int) -> dict[str, tuple[Flat, Flat]]:
    """Every named variant at every point of the grid: its changes, and its levels."""
    axes = {}
    for key, values in grid.items():
        if key.endswith(".range"):
            key, values = key.removesuffix(".range"), _whole_numbers(key, values, tasks)
        if not (isinstance(values, list | range) and values):
            raise BadInput(f"grid.{key} must be [a, b, ...] or {{range: [low, high]}}")
        axes[key] = values
    if not named and not axes:
        raise BadInput("the study has neither `variants` nor a `grid`")
    if (count := max(1, len(named)) * math.prod(map(len, axes.values())) * seeds) > MAX_RUNS:
        raise BadInput(f"the study has {count:,} runs, and the limit is {MAX_RUNS:,}")

    expanded = {}
    for (label, changes), *values in itertools.product(named.items() or [("", {})], *axes.values()):
        if not isinstance(changes or {}, Mapping):
            raise BadInput(f"the variant {label} must hold `setting: value` entries")
        point = dict(zip(axes, values, strict=True))
        words = [label, *(f"{key.removeprefix('method.')}={value}" for key, value in point.items())]
        levels = ({"variant": label} if named else {}) | {key: str(value) for key, value in point.items()}
        expanded[" ".join(filter(None, words))] = flatten(changes or {}) | point, levels
    return expanded


def _whole_numbers(key: str, ends: Any, tasks: int) -> range:
    if not (isinstance(ends, list) and len(ends) == 2):
        raise BadInput(f"grid.{key} needs two whole numbers; `tasks` stands for the number of tasks")
    low, high = (schema.typed(FieldInfo(annotation=int), key, tasks if end == "tasks" else end) for end in ends)
    return range(low, min(high, low + MAX_RUNS) + 1)


def _variant(name: str, changes: Flat, levels: Flat, spec: Spec, streams: Streams) -> Variant:
    try:
        if fixed := [key for key in changes if key.startswith(SHARED)]:
            raise BadInput(f"{fixed[0]} is the same for all variants; set it at the top of the file")
        config = spec.config(spec.plan.variant(name) | changes)
    except BadInput as error:
        raise BadInput(f"in the variant {name}: {error}") from error
    stream, refusal = streams.of(config), None
    try:
        checks.check(config, stream)
    except BadInput as error:
        refusal = str(error)
    return Variant(name, changes, config, refusal, levels, config.computation(len(stream.tasks)))


def _require_effect(variants: list[Variant], streams: Streams) -> None:
    """Refuse a setting that is all that tells two variants apart, and that does nothing wherever it is set."""

    def matters(key: str) -> bool:
        setting_it = [variant for variant in variants if key in variant.changes]
        return any(variant.refusal or has_effect(key, variant.config, streams) for variant in setting_it)

    changed = dict.fromkeys(key for variant in variants for key in variant.changes)
    idle = [key for key in changed if not matters(key)]
    first_twin: dict[str, Variant] = {}
    for variant in variants:
        others = {key: value for key, value in variant.config.flat().items() if key not in idle}
        first = first_twin.setdefault(repr(others), variant)
        for key in idle:
            if first.changes.get(key) != variant.changes.get(key):
                raise BadInput(f"{first.name} and {variant.name} are the same: {no_effect(key, first.config)}")


def _reference(name: str | None, variants: list[Variant], base: Config) -> Variant:
    if name is None:
        return next((variant for variant in variants if variant.config == base), variants[0])
    by_name = {variant.name: variant for variant in variants}
    if name not in by_name:
        raise BadInput(f"reference={name} is not a variant.{nearest(name, by_name)}")
    return by_name[name]


def _figures(by_variant: Any) -> dict[str, dict[str, float]]:
    figures = schema.typed(FieldInfo(annotation=dict[str, dict[str, float]]), "published", by_variant)
    return {name: {metric: percent / 100 for metric, percent in row.items()} for name, row in figures.items()}
