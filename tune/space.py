"""A search space. Each setting has `[a, b]`, `{range: [low, high]}` or `{log: [low, high]}`, and maybe `when`.

A choice may also be a mapping, which sets several settings together.
"""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from random import Random
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat, flatten, require_known
from fbcc.config.layers import list_base_methods
from fbcc.experiments.spec import SHARED_SETTINGS, require_no_bounds

KINDS = ("choices", "range", "log")
MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Dimension:
    key: str
    kind: str
    values: list[Any]
    """The choices, or the two ends. The choices of a *joint* dimension are settings by key, and `key` only names it."""
    when: dict[str, list[Any]]
    """The conditions: the setting is searched only while each of these settings has one of the listed values."""
    is_optional: bool = False
    """Whether to leave out the choices that the data cannot run, and the settings without effect on it."""
    names: tuple[str, ...] = ()
    """The names of a joint dimension's choices, if it gives them any."""

    @property
    def is_joint(self) -> bool:
        return isinstance(self.values[0], dict)

    @property
    def keys(self) -> list[str]:
        """The settings that it sets."""
        return list(dict.fromkeys(key for value in self.values for key in self.to_settings(value)))

    def to_settings(self, value: Any) -> Flat:
        return value if self.is_joint else {self.key: value}

    def narrow(self, choices: list[Any], keys: Collection[str]) -> "Dimension":
        """Return a joint dimension with only these choices and these of their settings, and none of them twice."""
        values, names = [], []
        for choice, name in zip_longest(self.values, self.names):
            cut = {key: value for key, value in choice.items() if key in keys}
            if choice in choices and cut not in values:
                values.append(cut)
                names.append(name)
        return replace(self, values=values, names=tuple(names) if self.names else ())

    def to_entry(self) -> dict[str, Any]:
        """Return the dimension as a search's file has it."""
        values = dict(zip(self.names, self.values, strict=True)) if self.names else self.values
        return {self.kind: values, "when": self.when}

    def read_value(self, settings: Flat) -> Any:
        """Return its value in these settings, which may lie outside it. It is None if they lack it."""
        if not self.is_joint:
            return settings.get(self.key)
        matching = (choice for choice in self.values if choice.items() <= settings.items())
        return max(matching, key=len, default=None)

    def holds(self, settings: Flat) -> bool:
        """Return whether these settings have one of its values."""
        return (self.is_joint or self.key in settings) and self.contains(self.read_value(settings))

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
        def list_values(key: str) -> list[Any]:  # A variant of a method counts as that method too.
            return [chosen.get(key), *(list_base_methods(chosen.get(key)) if key == "method.name" else ())]

        return all(any(value in allowed for value in list_values(key)) for key, allowed in self.when.items())

    def suggest(self, trial: optuna.Trial) -> Any:
        if self.kind == "choices":
            choices = [_to_scalar(value) for value in self.values]
            return self.values[choices.index(trial.suggest_categorical(self.key, choices))]
        draw = trial.suggest_int if isinstance(self.values[0], int) else trial.suggest_float
        return draw(self.key, self.values[0], self.values[1], log=self.kind == "log")


@dataclass(frozen=True)
class Space:
    dimensions: dict[str, Dimension]

    @property
    def by_setting(self) -> dict[str, Dimension]:
        """The dimension that sets each searched setting."""
        return {key: dimension for dimension in self.dimensions.values() for key in dimension.keys}

    def project(self, settings: Flat) -> Flat:
        """Return the values that `settings` has for the active dimensions. This turns the base preset into a trial."""
        active = [key for key, dimension in self.by_setting.items() if dimension.is_active(settings)]
        return {key: settings[key] for key in active if key in settings}

    def suggest(self, trial: optuna.Trial, base: Flat) -> Flat:
        chosen: Flat = {}
        for dimension in self.dimensions.values():
            if dimension.is_active(base | chosen):
                chosen |= dimension.to_settings(dimension.suggest(trial))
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
                yield from complete(chosen | first.to_settings(value), others)

        return complete({}, list(self.dimensions.values()))

    def require_grid(self) -> None:
        for key, dimension in self.dimensions.items():
            if dimension.is_continuous:
                raise BadInput(f"sampler=grid cannot try every value of space.{key}. List some, as [a, b, c]")

    def to_dict(self) -> dict[str, Any]:
        """Return the space as a search's file has it."""
        return {key: dimension.to_entry() for key, dimension in self.dimensions.items()}

    def name_choices(self, chosen: Flat) -> dict[str, str]:
        """Return the name of each named choice that these settings make, by its dimension."""
        return {
            key: dimension.names[dimension.values.index(dimension.read_value(chosen))]
            for key, dimension in self.dimensions.items()
            if dimension.names and dimension.holds(chosen)
        }

    def abbreviate(self, chosen: Flat) -> Flat:
        """Return `chosen` for a reader, with each named choice in place of its settings."""
        names = self.name_choices(chosen)
        replaced = {key for name in names for key in self.dimensions[name].keys}
        return names | {key: value for key, value in chosen.items() if key not in replaced}

    def keep_contained(self, chosen: Flat) -> Flat:
        """Keep only the values that the space contains."""
        held = [dimension for dimension in self.dimensions.values() if dimension.holds(chosen)]
        return {key: chosen[key] for dimension in held for key in dimension.keys if key in chosen}

    def distributions(self, keys: Iterable[str]) -> dict[str, BaseDistribution]:
        return {key: self.dimensions[key].distribution for key in keys}

    def to_optuna_params(self, chosen: Flat) -> Flat:
        """Return `chosen` as Optuna holds it. Values outside the space, as the base preset may have, are left out."""
        held = [dimension for dimension in self.dimensions.values() if dimension.holds(chosen)]
        return {dimension.key: _to_scalar(dimension.read_value(chosen)) for dimension in held}


def flatten_entries(block: Any, prefix: str = "") -> Flat:
    """Return the `space` block of a file by dotted key, whether it was written nested or dotted."""
    if not isinstance(block, Mapping):
        raise BadInput("space must map settings to choices or ranges")
    by_key: Flat = {}
    for key, value in block.items():
        is_section = isinstance(value, Mapping) and not value.keys() & {*KINDS, "when", "from"}
        by_key |= flatten_entries(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return by_key


def parse(entries_by_key: Flat, fields: Flat, base: Flat) -> Space:
    require_no_bounds("space", entries_by_key)
    dimensions = {key: _parse_dimension(key, entry, fields, base) for key, entry in entries_by_key.items()}
    searched, earlier = Space(dimensions).by_setting.keys(), set[str]()
    for key, dimension in dimensions.items():
        if later := (dimension.when.keys() & searched) - earlier:
            raise BadInput(f"space.{key} depends on {min(later)}, which must come before it")
        if twice := earlier.intersection(dimension.keys):
            raise BadInput(f"space.{key} sets {min(twice)}, which is searched already. Give space.{min(twice)}=null")
        earlier.update(dimension.keys)
    if not dimensions:
        raise BadInput("the search has no space: list at least one setting under `space`")
    return Space(dimensions)


def _parse_dimension(key: str, entry: Any, fields: Flat, base: Flat) -> Dimension:
    items = dict(entry) if isinstance(entry, Mapping) else {"choices": entry}
    conditions = items.pop("when", {})
    is_optional = schema.coerce(FieldInfo(annotation=bool), f"space.{key}.optional", items.pop("optional", False))
    kind, values = next(iter(items.items()), (None, None))
    names: tuple[str, ...] = ()
    if kind == "choices" and isinstance(values, Mapping):
        names, values = tuple(map(str, values)), list(values.values())
    if len(items) != 1 or kind not in KINDS or not (isinstance(values, list) and values):
        raise BadInput(f"space.{key} must be [a, b, ...], {{range: [low, high]}} or {{log: [low, high]}}")
    if kind == "choices" and all(isinstance(value, Mapping) for value in values):
        values = _parse_joint_choices(key, values, fields, base)
    elif is_optional or names:
        raise BadInput(f"space.{key}: only choices that are mappings of settings can be optional or have names")
    else:
        values = [_coerce({key: value}, fields)[key] for value in values]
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
    return Dimension(key, kind, values, when, is_optional, names)


def _parse_joint_choices(name: str, choices: list[Any], fields: Flat, base: Flat) -> list[Any]:
    """Return choices by their full keys. Where one leaves out a setting that another has, it keeps the base's value."""

    def expand(key: str) -> str:
        return f"{name}.{key}" if f"{name}.{key}" in fields else key

    parsed = [_coerce({expand(key): value for key, value in flatten(choice).items()}, fields) for choice in choices]
    keys = [key for choice in parsed for key in choice if key in base]
    if "method.name" in keys:  # Each method has its own defaults.
        keys = [key for key in keys if not key.startswith("method.") or key == "method.name"]
    return [{key: base[key] for key in keys} | choice for choice in parsed]


def _coerce(settings: Flat, fields: Flat) -> Flat:
    require_known(settings, fields)
    if shared := [key for key in settings if key.startswith(SHARED_SETTINGS)]:
        raise BadInput(f"space.{shared[0]}: this is not a choice about the model, so it cannot be searched")
    return {key: schema.coerce(fields[key], key, value) for key, value in settings.items()}


def _to_scalar(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value
