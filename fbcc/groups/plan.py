"""What the files of searches and studies have in common: a base, changes to it, and settings of their own."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fbcc.basics.errors import BadInput
from fbcc.config import plugins, schema
from fbcc.config.keys import Flat, flatten, require_known
from fbcc.config.layers import layered, own_files
from fbcc.config.plan import Plan
from fbcc.config.reading import own_file, read_file
from fbcc.config.schema import Section
from fbcc.runs import plan as plans
from fbcc.runs.config import Config, known_settings
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import new_name

SHARED = ("name", "seed", "data.draw", "scale.", "tracking.", "tuned.", "plugins")
"""Settings that are no choice about the model, so neither a search nor a study can vary them."""
RESERVE = 0.5
"""The share of the held-out images that a search reserves, unless `data.reserve` says otherwise."""
S = TypeVar("S", bound="GroupSettings")


class GroupSettings(Section):
    base: str = "digits"
    """The preset or file that is varied."""
    vary_data: bool = True
    """Each fresh seed also draws its own class order and sample of images, which all variants or candidates share."""


class GroupFile(NamedTuple):
    """A search's or study's file, which is a shipped one or the user's."""

    path: Path
    content: dict[str, Any]
    plan: Plan


@dataclass(frozen=True)
class Spec:
    """What every run of one search or study starts from."""

    name: str
    plan: Plan
    preset: str | None
    """The shipped preset that the base leads back to."""
    written: Flat
    """The base as presets and overrides gave it, with the defaults of other methods still at hand."""
    base: Config
    command: str
    """The one that makes it, or goes on with it."""
    vary_data: bool

    @property
    def experiment(self) -> str:
        return self.base.tracking.experiment or self.name

    def config(self, changes: Flat) -> Config:
        return plans.configure(self.plan, self.written, changes)

    def reseeded(self, config: Config, seed: int) -> Config:
        """For a run that counts towards an interval."""
        data = config.data
        if self.vary_data and (data.draws_order or data.draws_sample):
            data = data.model_copy(update={"draw": seed})
        return config.model_copy(update={"seed": seed, "data": data})


def command_line(verb: str, source: str, overrides: Flat) -> str:
    words = (f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in overrides.items())
    return shlex.join(["fbcc", verb, source, *words])


def open_file(source: str, overrides: Flat, shipped: Path, kind: str, folder_of: Callable[[str], Path]) -> GroupFile:
    """Read a search or study, together with the plan that is stored under its name."""
    path = own_file(source, shipped)
    content = read_file(path) if path else {}
    name = plans.folder_name((content | overrides).get("name"))
    plan = plans.load(folder_of(name) if name else None)
    if path:
        return GroupFile(path, content, plan)
    return GroupFile(shipped / f"{source}.yaml", plan.file(source, shipped, kind), plan)


def read_spec(command: str, file: GroupFile, overrides: Flat, own: type[S], blocks: Sequence[str]) -> tuple[S, Spec]:
    """The caller has taken its `blocks`, which only it can read, out of the file and the overrides."""
    plan, stem = file.plan, file.path.stem
    own_settings, run_settings = schema.split(flatten(file.content) | overrides, own)
    settings = schema.validate(own, plan.changed_defaults(schema.defaults(own)) | own_settings)
    defaults = take(run_settings, "defaults")
    name = run_settings.pop("name", None) or new_name(stem)
    preset, files = own_files(settings.base, Path() if "base" in overrides else file.path.parent)
    changes = {"tracking.experiment": stem} | run_settings | {"name": name}
    written = layered(defaults, layered(plan.base(preset), *files), changes)
    plugins.load(written.get("plugins"))
    require_known(run_settings, [*known_settings(), *schema.fields(own), *blocks])
    base = plans.configure(plan, written)
    return settings, Spec(str(base.name), plan, preset, written, base, command, settings.vary_data)


def take(settings: Flat, block: str) -> Flat:
    """Removes `BLOCK.KEY` entries from `settings`, and returns them by KEY."""
    return {key.removeprefix(f"{block}."): settings.pop(key) for key in list(settings) if key.startswith(f"{block}.")}


def require_no_bounds(block: str, entries: Flat) -> None:
    """Other tools write a range as {min: 2, max: 5}, which would be read as two unknown settings."""
    for key, low in entries.items():
        setting, _, end = key.rpartition(".")
        if end in ("min", "low"):
            high = entries.get(f"{setting}.max", entries.get(f"{setting}.high", "HIGH"))
            raise BadInput(f"{block}.{setting}: write its bounds as {{range: [{low}, {high}]}}")


def has_effect(key: str, config: Config, streams: Streams) -> bool:
    """Whether a run with these settings would read this one. A run that cannot start says nothing against it."""
    if key not in config.flat():
        return False
    try:
        return key not in streams.preview(config).unused
    except BadInput:
        return True


def no_effect(key: str, config: Config) -> str:
    sentence = f"{key} has no effect on this {config.method.name} model"
    if config.method.name == "frozen":
        return f"{sentence}, whose teacher is frozen; to train FBCC on its features, set method.name=fbcc"
    return sentence
