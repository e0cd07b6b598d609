"""What the files of searches and studies have in common: a base, changes to it, and settings of their own."""

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fbcc.basics.errors import BadInput
from fbcc.config import plugins, schema
from fbcc.config.keys import Flat, flatten, require_known
from fbcc.config.layers import layered, own_files
from fbcc.config.plan import Plan
from fbcc.config.plugins import INPUTS, Plugin
from fbcc.config.reading import OwnFile, Source, own_file
from fbcc.config.schema import Section
from fbcc.runs import plan as plans
from fbcc.runs.config import Config, known_settings
from fbcc.runs.inputs import Inputs
from fbcc.runs.key import RunKey
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace, new_name

SHARED = ("name", "seed", "data.draw", "scale.", "tracking.", "tuned.", "plugins")
"""Settings that are no choice about the model, so neither a search nor a study can vary them."""
RESERVE = 0.5
"""The share of the held-out images that a search reserves, unless `data.reserve` says otherwise."""
S = TypeVar("S", bound="GroupSettings")


class GroupSettings(Section):
    base: str | None = "digits"
    """The preset or file that is varied."""
    vary_data: bool = True
    """Each fresh seed also draws its own class order and sample of images, which all variants or candidates share."""


class GroupFile(NamedTuple):
    """A search's or study's file, which is a shipped one or the user's."""

    stem: str
    name: str
    """Of the work, and so of its folder."""
    command: str
    content: dict[str, Any]
    plan: Plan
    own: OwnFile | None

    @property
    def folder(self) -> Path:
        return self.own.folder if self.own else Path()


@dataclass(frozen=True)
class Spec:
    """What every run of one search or study starts from."""

    name: str
    plan: Plan
    preset: str | None
    """The shipped preset that the base leads back to."""
    source: str
    """What reports call the base."""
    written: Flat
    """The base as presets and overrides gave it, with the defaults of other methods still at hand."""
    base: Config
    command: str
    """The one that makes it, or goes on with it."""
    vary_data: bool
    files: list[OwnFile]
    resumes_as: str
    """The `name` to give that command: its own, or that of the study which this search is part of."""
    added: Flat
    """What its files add to the base of that study."""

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

    def make_key(self, config: Config, streams: Streams, more: Iterable[Plugin] = ()) -> RunKey:
        """Return the key of `config` over all the seeds that it may run on."""
        is_drawn = self.reseeded(config, config.seed).data.draw is not None
        return streams.make_key(config, drawn=is_drawn, more=more)

    def repeating(self, inputs: Inputs) -> Flat:
        """The part that searches and studies share of the file which repeats them."""
        written = inputs.repeating(plans.spelled_out(self.plan, self.written))
        return {"base": self.preset, "vary_data": self.vary_data, **written}


def open_file(
    verb: str, source: Source, overrides: Flat, shipped: Path, workspace: Workspace, beside: Path = Path()
) -> GroupFile:
    """Read a search or study, together with the plan that is stored under its name."""
    kind, folder_of = ("search", workspace.search) if verb == "tune" else ("study", workspace.study)
    own = own_file(source, shipped, kind, beside)
    stem = Path(own.name).stem if own else str(source)
    name = plans.folder_name(((own.content if own else {}) | overrides).get("name"))
    plan = plans.load(folder_of(name) if name else None)
    content = own.content if own else plan.file(stem, shipped, kind)
    name = name or new_name(stem)
    file = source if isinstance(source, str) else str(folder_of(name) / INPUTS / f"{kind}.yaml")
    words = (f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in overrides.items())
    return GroupFile(stem, name, shlex.join(["fbcc", verb, file, *words]), content, plan, own)


def read_spec(
    file: GroupFile, overrides: Flat, own: type[S], blocks: Sequence[str], study: Spec | None = None
) -> tuple[S, Spec]:
    """The caller has taken its `blocks`, which only it can read, out of the file and the overrides.

    A search may be part of a `study`.
    """
    plan, content = file.plan, dict(file.content)
    inline_base = content.pop("base") if isinstance(content.get("base"), dict) else None
    own_in_file, in_file = schema.split(flatten(content), own)
    own_words, words = schema.split(overrides, own)
    settings = schema.validate(own, plan.changed_defaults(schema.defaults(own)) | own_in_file | own_words)
    defaults = take(in_file, "defaults") | take(words, "defaults")
    source, beside = (settings.base, Path()) if "base" in own_words else (inline_base or settings.base, file.folder)
    preset, files = own_files(source, beside)
    layers = [each.content for each in files]

    if study:
        unset = {key: value for key, value in defaults.items() if key not in study.written}
        added, written = _on_the_base_of(study, layered(unset, *layers, in_file), words)
    else:
        changes = {"tracking.experiment": file.stem} | in_file | words | {"name": file.name}
        added, written = {}, layered(defaults, layered(plan.base(preset), *layers), changes)
    plugins.load(written.get("plugins"))
    require_known(in_file | words, [*known_settings(), *schema.fields(own), *blocks])
    spec = Spec(
        name=file.name,
        plan=plan,
        preset=preset,
        source=source if isinstance(source, str) else preset or "fbcc's defaults",
        written=written,
        base=plans.configure(plan, written),
        command=file.command,
        vary_data=settings.vary_data,
        files=[*filter(None, [file.own]), *files],
        resumes_as=file.name,
        added=added,
    )
    if study:
        inherited = ("preset", "source", "command", "vary_data", "resumes_as")
        spec = replace(spec, **{field: getattr(study, field) for field in inherited})
    return settings, spec


def _on_the_base_of(study: Spec, in_files: Flat, words: Flat) -> tuple[Flat, Flat]:
    """What a search's files add, and all its settings. The study's base takes the place of its preset and its data."""
    added = {key: value for key, value in in_files.items() if not key.startswith(("data.", *SHARED))}
    sources = [source for layer in (study.written, in_files) for source in plugins.resolve(layer.get("plugins"))]
    return added, layered(study.written, added, words, {"plugins": list(dict.fromkeys(sources))})


def take(settings: Flat, block: str) -> Flat:
    """Removes `BLOCK.KEY` entries from `settings`, and returns them by KEY."""
    return {key.removeprefix(f"{block}."): settings.pop(key) for key in list(settings) if key.startswith(f"{block}.")}


def require_none_shared(changes: Flat) -> None:
    """For a study's variant, or for its search."""
    if fixed := [key for key in changes if key.startswith(("base", *SHARED))]:
        raise BadInput(f"{fixed[0]} is the same for all variants; set it at the top of the file")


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
