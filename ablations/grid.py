"""A study's grid: every named variant runs at each of its points."""

import itertools
import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat

from .settings import MAX_RUNS

log = logging.getLogger(__name__)


def require_no_overlap(named: Mapping[str, Iterable[str]], grid: Flat, *, only_warn: bool) -> None:
    """Refuse a grid that would replace one of the settings that a variant sets or searches."""
    axes = {key.removesuffix(".range") for key in grid}
    for name, settings in named.items():
        for key in axes.intersection(settings):
            message = f"the grid would replace {key} in the variant {name}. Set it in only one of the two"
            if not only_warn:
                raise BadInput(message)
            log.warning("%s", message)


def expand(named: dict[str, Flat], grid: Flat, tasks: int, seeds: int) -> dict[str, tuple[Flat, Flat]]:
    """Return the changes and the levels of every named variant at every point of the grid, by its full name."""
    axes = {}
    for key, values in grid.items():
        if key.endswith(".range"):
            key, values = key.removesuffix(".range"), _parse_range(key, values, tasks)
        if not (isinstance(values, list | range) and values):
            raise BadInput(f"grid.{key} must be [a, b, ...] or {{range: [low, high]}}")
        axes[key] = values
    if not named and not axes:
        raise BadInput("the study has neither `variants` nor a `grid`")
    if (count := max(1, len(named)) * math.prod(map(len, axes.values())) * seeds) > MAX_RUNS:
        raise BadInput(f"the study has {count:,} runs, and the limit is {MAX_RUNS:,}")

    expanded, points = {}, list(itertools.product(*axes.values()))
    for (label, changes), values in itertools.product((named or {"": {}}).items(), points):
        point = dict(zip(axes, values, strict=True))
        words = [label, *(f"{key.removeprefix('method.')}={value}" for key, value in point.items())]
        levels = ({"variant": label} if named else {}) | {key: str(value) for key, value in point.items()}
        expanded[" ".join(filter(None, words))] = changes | point, levels
    return expanded


def _parse_range(key: str, ends: Any, tasks: int) -> range:
    if not (isinstance(ends, list) and len(ends) == 2):
        raise BadInput(f"grid.{key} needs two whole numbers; `tasks` stands for the number of tasks")
    low, high = (schema.coerce(FieldInfo(annotation=int), key, tasks if end == "tasks" else end) for end in ends)
    return range(low, min(high, low + MAX_RUNS) + 1)
