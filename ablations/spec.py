"""A study as its file and the command line describe it, checked before anything starts."""

import hashlib
import itertools
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field
from pydantic.fields import FieldInfo

from fbcc import runs, settings
from fbcc.config import METHOD_DEFAULTS, PRESETS, Config, layered, make_config, preset_settings
from fbcc.errors import BadInput
from fbcc.parallel import Streams
from fbcc.settings import Flat, Section
from fbcc.training import results
from fbcc.workspace import new_name

log = logging.getLogger(__name__)

STUDIES = Path(__file__).parent / "studies"
MAX_RUNS = 2000
SHARED = ("name", "seed", "scale.", "tracking.")


class StudySettings(Section):
    base: str = "digits"
    """The preset or file that variants change."""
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

    @property
    def folder_name(self) -> str:
        """Names are free text; the digest keeps two that differ only in punctuation apart."""
        return re.sub(r"[^\w=.]+", "-", self.name, flags=re.ASCII).strip("-.")[:60] + "_" + _digest(self.name)


@dataclass(frozen=True)
class Study:
    name: str
    preset: str
    base: Config
    seeds: list[int]
    variants: list[Variant]
    """The reference first."""
    metrics: list[str]
    published: dict[str, dict[str, float]]
    """By variant and metric, as fractions."""
    departures: Flat
    """Where the base differs from the preset, and so from what any published figure describes."""
    note: str | None = None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def load(source: str, words: list[str], streams: Streams) -> Study:
    path = settings.locate(source, STUDIES, "study")
    written, overrides = settings.read_file(path), settings.read_words(words)
    named, grid, published = (_block(written, key) for key in ("variants", "grid", "published"))
    grid = settings.flatten(grid) | {key[5:]: overrides.pop(key) for key in list(overrides) if key.startswith("grid.")}
    own, rest = settings.split(settings.flatten(written) | overrides, StudySettings)
    study = settings.validate(StudySettings, own)
    settings.require_known(
        rest, [*settings.fields(Config), *settings.fields(StudySettings), *METHOD_DEFAULTS, "variants", "grid"]
    )

    preset = preset_settings(study.base, Path() if "base" in overrides else path.parent)
    name = rest.pop("name", None) or new_name(path.stem)
    shared = layered(preset, {"tracking.experiment": path.stem} | rest | {"name": name})
    base = make_config(shared)
    tasks = len(streams.of(base).tasks)
    variants = [
        _variant(label, changes, shared, streams) for label, changes in _expand(named, grid, tasks, study.seeds).items()
    ]
    reference = _reference(study.reference, variants, base)
    variants.sort(key=lambda variant: variant is not reference)
    for variant in variants:
        if variant.refusal and variant is reference:
            raise BadInput(f"{variant.name}: {variant.refusal}")
        if variant.refusal:
            log.warning("%s will be shown as failed: %s", variant.name, variant.refusal)

    measured = runs.metric_names(reference.config, streams.of(reference.config))
    first, second = ("class_il", "task_il") if reference.config.method.supervised else ("known", "global")
    usual = [name for name in (f"{first}/acc", f"{first}/forgetting", f"{second}/acc") if name in measured]
    wanted = [study.metrics] if isinstance(study.metrics, str) else study.metrics or usual or ["label_free/score"]
    metrics = [results.full_name(name, measured) for name in wanted]

    shipped = (PRESETS / f"{study.base}.yaml").is_file()
    as_shipped = make_config(preset).outcome_settings() if shipped else {}
    departures = {key: value for key, value in base.outcome_settings().items() if as_shipped.get(key, value) != value}
    departures.pop("seed", None)
    same_benchmark = shipped and not departures.keys() & {"data.name", "data.tasks", "data.imbalanced"}
    figures = _figures(published.get(study.base, {}) if same_benchmark else {})
    seeds = list(range(base.seed, base.seed + study.seeds))
    return Study(name, study.base, base, seeds, variants, metrics, figures, departures, study.note)


def _block(written: dict[str, Any], key: str) -> dict[str, Any]:
    block = written.pop(key, None) or {}
    if not isinstance(block, Mapping):
        raise BadInput(f"{key} must hold `name: ...` entries")
    return {str(name): value for name, value in block.items()}


def _expand(named: dict[str, Any], grid: Flat, tasks: int, seeds: int) -> dict[str, Flat]:
    """Every named variant at every point of the grid."""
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
        expanded[" ".join(filter(None, words))] = settings.flatten(changes or {}) | point
    return expanded


def _whole_numbers(key: str, ends: Any, tasks: int) -> range:
    if not (isinstance(ends, list) and len(ends) == 2):
        raise BadInput(f"grid.{key} needs two whole numbers; `tasks` stands for the number of tasks")
    low, high = (settings.typed(FieldInfo(annotation=int), key, tasks if end == "tasks" else end) for end in ends)
    return range(low, min(high, low + MAX_RUNS) + 1)


def _variant(name: str, changes: Flat, shared: Flat, streams: Streams) -> Variant:
    try:
        if fixed := [key for key in changes if key.startswith(SHARED)]:
            raise BadInput(f"{fixed[0]} is the same for all variants; set it at the top of the file")
        config = make_config(shared, changes)
    except BadInput as error:
        raise BadInput(f"in the variant {name}: {error}") from error
    stream = streams.of(config)
    try:
        runs.check(config, stream)
    except BadInput as error:
        return Variant(name, changes, config, str(error))
    return Variant(name, changes, config, None)


def _reference(name: str | None, variants: list[Variant], base: Config) -> Variant:
    if name is None:
        return next((variant for variant in variants if variant.config == base), variants[0])
    by_name = {variant.name: variant for variant in variants}
    if name not in by_name:
        raise BadInput(f"reference={name} is not a variant.{settings.nearest(name, by_name)}")
    return by_name[name]


def _figures(by_variant: Any) -> dict[str, dict[str, float]]:
    figures = settings.typed(FieldInfo(annotation=dict[str, dict[str, float]]), "published", by_variant)
    return {name: {metric: percent / 100 for metric, percent in row.items()} for name, row in figures.items()}
