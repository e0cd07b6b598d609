"""A search space. Each setting has `[a, b]`, `{range: [low, high]}` or `{log: [low, high]}`, and maybe `when`."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat, flatten, require_known
from fbcc.experiments.spec import SHARED_SETTINGS, require_no_bounds

KINDS = ("choices", "range", "log")
MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Dimension:
    key: str
    kind: str
    values: list[Any]
    """The choices, or the two ends."""
    when: dict[str, list[Any]]
    """The conditions: the setting is searched only while each of these settings has one of the listed values."""

    @property
    def distribution(self) -> BaseDistribution:
        if self.kind == "choices":
            return CategoricalDistribution([_to_scalar(value) for value in self.values])
        numeric = IntDistribution if isinstance(self.values[0], int) else FloatDistribution
        return numeric(self.values[0], self.values[1], log=self.kind == "log")

    @property
    def is_continuous(self) -> bool:
        return self.kind != "choices" and isinstance(self.values[0], float)

    def shuffle_values(self, random: Random) -> list[Any]:
        """Return every value, or more than a search can try, in a random order. A continuous range gives one value."""
        if self.kind == "choices":
            return random.sample(self.values, len(self.values))
        low, high = self.values
        if not self.is_continuous:
            return random.sample(range(low, high + 1), min(high + 1 - low, MAX_TRIALS))
        if self.kind == "log":
            return [math.exp(random.uniform(math.log(low), math.log(high)))]
        return [random.uniform(low, high)]

    def contains(self, value: Any) -> bool:
        if self.kind == "choices":
            return value in self.values
        return isinstance(value, int | float) and self.values[0] <= value <= self.values[1]

    def is_active(self, chosen: Flat) -> bool:
        return all(chosen.get(key) in allowed for key, allowed in self.when.items())

    def suggest(self, trial: optuna.Trial) -> Any:
        if self.kind == "choices":
            choices = [_to_scalar(value) for value in self.values]
            return self.values[choices.index(trial.suggest_categorical(self.key, choices))]
        draw = trial.suggest_int if isinstance(self.values[0], int) else trial.suggest_float
        return draw(self.key, self.values[0], self.values[1], log=self.kind == "log")


@dataclass(frozen=True)
class Space:
    dimensions: dict[str, Dimension]

    def project(self, settings: Flat) -> Flat:
        """Return the values that `settings` has for the active dimensions. This turns the base preset into a trial."""
        active = [key for key, dimension in self.dimensions.items() if dimension.is_active(settings)]
        return {key: settings[key] for key in active if key in settings}

    def suggest(self, trial: optuna.Trial, base: Flat) -> Flat:
        chosen: Flat = {}
        for key, dimension in self.dimensions.items():
            if dimension.is_active(base | chosen):
                chosen[key] = dimension.suggest(trial)
        return chosen

    def combinations(self, base: Flat, random: Random) -> Iterator[Flat]:
        """Yield each combination of the choices and whole numbers once, in a random order."""

        def complete(chosen: Flat, remaining: list[Dimension]) -> Iterator[Flat]:
            if not remaining:
                yield chosen
                return
            first, *others = remaining
            if not first.is_active(base | chosen):
                yield from complete(chosen, others)
                return
            for value in first.shuffle_values(random):
                yield from complete(chosen | {first.key: value}, others)

        return complete({}, list(self.dimensions.values()))

    def require_grid(self) -> None:
        for key, dimension in self.dimensions.items():
            if dimension.is_continuous:
                raise BadInput(f"sampler=grid cannot try every value of space.{key}. List some, as [a, b, c]")

    def to_dict(self) -> dict[str, Any]:
        """Return the space as a search's file has it."""
        return {
            key: {dimension.kind: dimension.values, "when": dimension.when}
            for key, dimension in self.dimensions.items()
        }

    def keep_contained(self, chosen: Flat) -> Flat:
        """Keep only the values that the space contains."""
        searched = {key: value for key, value in chosen.items() if key in self.dimensions}
        return {key: value for key, value in searched.items() if self.dimensions[key].contains(value)}

    def distributions(self, keys: Iterable[str]) -> dict[str, BaseDistribution]:
        return {key: self.dimensions[key].distribution for key in keys}

    def to_optuna_params(self, chosen: Flat) -> Flat:
        """Return `chosen` as Optuna holds it. Values outside the space, as the base preset may have, are left out."""
        return {key: _to_scalar(value) for key, value in self.keep_contained(chosen).items()}


def flatten_entries(block: Any, prefix: str = "") -> Flat:
    """Return the `space` block of a file by dotted key, whether it was written nested or dotted."""
    if not isinstance(block, Mapping):
        raise BadInput("space must map settings to choices or ranges")
    by_key: Flat = {}
    for key, value in block.items():
        is_section = isinstance(value, Mapping) and not value.keys() & {*KINDS, "when"}
        by_key |= flatten_entries(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return by_key


def parse(entries_by_key: Flat, fields: Flat) -> Space:
    require_no_bounds("space", entries_by_key)
    require_known(entries_by_key, fields)
    dimensions: dict[str, Dimension] = {}
    for key, entry in entries_by_key.items():
        dimensions[key] = _parse_dimension(key, entry, fields)
        if later := (dimensions[key].when.keys() & entries_by_key.keys()) - (dimensions.keys() - {key}):
            raise BadInput(f"space.{key} depends on {min(later)}, which must come before it")
    if not dimensions:
        raise BadInput("the search has no space: list at least one setting under `space`")
    return Space(dimensions)


def _parse_dimension(key: str, entry: Any, fields: Flat) -> Dimension:
    if key.startswith(SHARED_SETTINGS):
        raise BadInput(f"space.{key}: this is not a choice about the model, so it cannot be searched")
    items = dict(entry) if isinstance(entry, Mapping) else {"choices": entry}
    conditions = items.pop("when", {})
    kind, values = next(iter(items.items()), (None, None))
    if len(items) != 1 or kind not in KINDS or not (isinstance(values, list) and values):
        raise BadInput(f"space.{key} must be [a, b, ...], {{range: [low, high]}} or {{log: [low, high]}}")
    values = [schema.coerce(fields[key], key, value) for value in values]
    if kind != "choices":
        if len(values) != 2 or any(type(value) not in (int, float) for value in values) or values[0] >= values[1]:
            raise BadInput(f"space.{key}: a {kind} needs two numbers, the lower first")
        if kind == "log" and values[0] <= 0:
            raise BadInput(f"space.{key}: a log range must start above 0")
    if not isinstance(conditions, Mapping):
        raise BadInput(f"space.{key}: `when` must map settings to values")
    conditions = flatten(conditions)
    require_known(conditions, fields)
    when = {}
    for other, allowed in conditions.items():
        allowed = allowed if isinstance(allowed, list) else [allowed]
        when[other] = [schema.coerce(fields[other], other, value) for value in allowed]
    return Dimension(key, kind, values, when)


def _to_scalar(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list) else value
