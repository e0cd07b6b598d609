"""A study's grid: every named variant runs at each of its points. A variant may have a grid of its own too."""

import itertools
import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat
from fbcc.experiments.spec import require_no_bounds

from .settings import MAX_RUNS

log = logging.getLogger(__name__)


def require_no_overlap(variant: str, settings: Iterable[str], grid: Flat, *, only_warn: bool) -> None:
    """Refuse a grid that would replace one of the settings that a variant sets or searches."""
    for key in {key.removesuffix(".range") for key in grid}.intersection(settings):
        message = f"the grid would replace {key} in the variant {variant}. Set it in only one of the two"
        if not only_warn:
            raise BadInput(message)
        log.warning("%s", message)


class Cell(NamedTuple):
    """A named variant at a point of the grids."""

    changes: Flat
    levels: dict[str, str]
    point: Flat


def expand(
    named: dict[str, Flat], grid: Flat, own_grids: Mapping[str, Flat], tasks: int, seeds: int
) -> dict[str, Cell]:
    """Return every named variant at every point of the study's grid and its own, by its full name."""
    shared = _parse_axes(grid, tasks)
    if not named and not shared:
        raise BadInput("the study has neither `variants` nor a `grid`")
    axes = {entry: _parse_axes(own_grids.get(entry, {}), tasks) | shared for entry in named or [""]}
    if (count := seeds * sum(math.prod(map(len, own.values())) for own in axes.values())) > MAX_RUNS:
        raise BadInput(f"the study has {count:,} runs, and the limit is {MAX_RUNS:,}")

    cells = {}
    for entry, own in axes.items():
        for values in itertools.product(*own.values()):
            point = dict(zip(own, values, strict=True))
            levels = ({"variant": entry} if named else {}) | {key: str(point[key]) for key in shared}
            cells[name_cell(entry, point)] = Cell(named.get(entry, {}) | point, levels, point)
    return cells


def name_cell(entry: str, point: Flat) -> str:
    words = [entry, *(f"{key.removeprefix('method.')}={value}" for key, value in point.items())]
    return " ".join(filter(None, words))


def _parse_axes(grid: Flat, tasks: int) -> dict[str, list[Any] | range]:
    require_no_bounds("grid", grid)
    axes = {}
    for key, values in grid.items():
        if key.endswith(".range"):
            key, values = key.removesuffix(".range"), _parse_range(key, values, tasks)
        if not (isinstance(values, list | range) and values):
            raise BadInput(f"grid.{key} must be [a, b, ...] or {{range: [low, high]}}")
        axes[key] = values
    return axes


def _parse_range(key: str, ends: Any, tasks: int) -> range:
    if not (isinstance(ends, list) and len(ends) == 2):
        raise BadInput(f"grid.{key} needs two whole numbers; `tasks` stands for the number of tasks")
    low, high = (schema.coerce(FieldInfo(annotation=int), key, tasks if end == "tasks" else end) for end in ends)
    return range(low, min(high, low + MAX_RUNS) + 1)
