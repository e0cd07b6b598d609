"""What the files of searches and studies have in common: a base, changes to it, and settings of their own."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fbcc.config import plugins
from fbcc.config.keys import Flat, flatten, require_known
from fbcc.config.layers import layered, preset_settings
from fbcc.config.reading import locate
from fbcc.config.schema import Section, fields, split, validate
from fbcc.runs import identity
from fbcc.runs.config import Config, explain_old_spelling, known_settings, make_config
from fbcc.storage.workspace import new_name

SHARED = ("name", "seed", "scale.", "tracking.", "plugins")
"""Settings that are no choice about the model, so neither a search nor a study can vary them."""
S = TypeVar("S", bound="PlanSettings")


class PlanSettings(Section):
    base: str = "digits"
    """The preset or file that is varied."""


@dataclass(frozen=True)
class Plan:
    """What every run of one search or study starts from."""

    name: str
    preset: Flat
    written: Flat
    """The base as presets and overrides gave it, with the defaults of other methods still at hand."""
    base: Config
    command: str
    """The one that makes it, or goes on with it."""

    @property
    def experiment(self) -> str:
        return self.base.tracking.experiment or self.name

    def config(self, changes: Flat) -> Config:
        return make_config(self.written, changes)


def command_line(verb: str, source: str, overrides: Flat) -> str:
    words = (f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in overrides.items())
    return shlex.join(["fbcc", verb, source, *words])


def plan_file(source: str, shipped: Path, kind: str, home: Path | None) -> Path:
    """A shipped file changes between releases, so one that began in `home` goes on with the file that it began with."""
    path = locate(source, shipped, kind)
    as_released = shipped / f"format-{identity.format_of(home)}" / path.name
    return as_released if path.parent == shipped and as_released.exists() else path


def read_plan(
    command: str, path: Path, written: Flat, overrides: Flat, own: type[S], blocks: Sequence[str], home: Path | None
) -> tuple[S, Plan]:
    """`written` is the file at `path` without its `blocks`, which only its kind can read."""
    mine, rest = split(flatten(written) | overrides, own)
    defaults = take(rest, "defaults")
    settings = validate(own, mine)
    preset = preset_settings(settings.base, Path() if "base" in overrides else path.parent, identity.format_of(home))
    name = rest.pop("name", None) or new_name(path.stem)
    shared = layered(defaults, preset, {"tracking.experiment": path.stem} | rest | {"name": name})
    plugins.load(shared.get("plugins"))
    require_known(rest, [*known_settings(), *fields(own), *blocks])
    base = make_config(shared)
    explain_old_spelling(base, shared)
    return settings, Plan(str(base.name), preset, shared, base, command)


def take(settings: Flat, block: str) -> Flat:
    """Removes `BLOCK.KEY` entries from `settings`, and returns them by KEY."""
    return {key.removeprefix(f"{block}."): settings.pop(key) for key in list(settings) if key.startswith(f"{block}.")}


def has_effect(key: str, config: Config) -> bool:
    return key in config.flat().keys() - config.unused()


def no_effect(key: str, config: Config) -> str:
    hint = ", whose teacher is frozen; set teacher.fine_tune=true to train FBCC" * (config.method.name == "frozen")
    return f"{key} has no effect on this {config.method.name} model{hint}"
