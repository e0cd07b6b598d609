"""The parts that the files of searches and studies have in common: a base, changes to it, and their own settings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import Field

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import plugins, schema
from fbcc.config.keys import Flat, flatten, require_known
from fbcc.config.layers import merge_layers, resolve_base_chain
from fbcc.config.plan import Plan
from fbcc.config.plugins import Plugin
from fbcc.config.reading import Source, UserFile, read_user_file
from fbcc.config.schema import Section
from fbcc.experiments.inheritance import inherit_ledger
from fbcc.experiments.ledger import DEFAULT_RESERVE, Ledger, LedgerScreen
from fbcc.runs import checks
from fbcc.runs import plan as plans
from fbcc.runs.announcing import format_command
from fbcc.runs.archive import Archive
from fbcc.runs.config import Config, list_known_settings
from fbcc.runs.key import RunKey
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace, generate_name

SHARED_SETTINGS = ("name", "seed", "data.draw", "scale.", "tracking.", "tuned.", "plugins")
"""The settings that are no choice about the model, so that neither a search nor a study can vary them."""
MAX_TITLE_LENGTH = 200
S = TypeVar("S", bound="ExperimentSettings")


class ExperimentSettings(Section):
    base: str | None = "digits"
    """The preset or file that is varied."""
    vary_data: bool = True
    """Each fresh seed also draws its own class order and sample of images, which all variants or candidates share."""
    margin: float = Field(1.0, gt=0, le=100)
    """The points within which two scores count as equal, for the verdict "equal within a margin"."""


class ExperimentFile(NamedTuple):
    """A search's or study's file, which is a shipped one or the user's."""

    stem: str
    title: str
    """The stem, or the experiment's name if the stem says nothing."""
    name: str
    """The name of the experiment, and so of its folder."""
    command: str
    content: dict[str, Any]
    plan: Plan
    user_file: UserFile | None
    """The user's file, or None for a shipped one."""
    datasets: Sequence[str] = ()
    """The names of a study's data sets, if it has several."""

    @property
    def folder(self) -> Path:
        return self.user_file.folder if self.user_file else Path()


@dataclass(frozen=True)
class Spec:
    """The settings that every run of one search or study starts from."""

    name: str
    plan: Plan
    preset: str | None
    """The shipped preset that the base leads back to."""
    source: str
    """The name that reports give the base."""
    raw_settings: Flat
    """The base as presets and overrides gave it, before validation, with other methods' defaults still in it."""
    base: Config
    command: str
    """The command that starts or resumes the experiment."""
    vary_data: bool
    files: list[UserFile]
    resumes_as: str
    """The `name` to give that command: the experiment's, or that of the study which this search is part of."""
    added: Flat
    """The settings that the files of a study's search add to the base of that study."""
    resolve: Callable[[Config], Config]
    """The function that fills in a config's defaults that depend on its data."""
    margin: float
    """The difference within which two scores count as equal, as a fraction."""
    ledger: Ledger
    """The images that other searches chose on, if it builds on their choices."""
    experiment: str
    """The name of its MLflow experiment."""
    data_title: str
    model_name: str
    """The name under which a search registers its winner."""

    def config(self, changes: Flat) -> Config:
        return self.resolve(plans.configure(self.plan, self.raw_settings, changes))

    def with_seed(self, config: Config, seed: int) -> Config:
        """Return the config of a run that counts towards an interval. With `vary_data`, the seed draws its data."""
        data = config.data
        if self.vary_data and (data.draw_changes_order or data.draw_changes_sample):
            data = data.model_copy(update={"draw": seed})
        return config.model_copy(update={"seed": seed, "data": data})

    def screen(self, streams: Streams) -> Streams:
        """Return the data as its runs get it."""
        return streams.screened(None if self.plan.is_legacy else self.make_screen())

    def make_screen(self) -> LedgerScreen:
        return LedgerScreen(scored=self.ledger, reserved=self.ledger)

    def get_reserve(self, config: Config) -> float:
        """Return the share of a config's scored images that a search reserves."""
        has_reserve = config.data.holdout or not self.plan.is_legacy
        return (config.data.reserve or DEFAULT_RESERVE) if has_reserve else 0

    def make_key(self, config: Config, streams: Streams, more: Iterable[Plugin] = ()) -> RunKey:
        """Return the key of `config` over all the seeds that it may run on."""
        is_drawn = self.with_seed(config, config.seed).data.draw is not None
        return self.screen(streams).make_key(config, drawn=is_drawn, more=more)

    def to_repeat_settings(self, archive: Archive) -> Flat:
        """Return the entries of the repeat file that searches and studies have in common."""
        settings = archive.to_repeat_settings(plans.make_explicit(self.plan, self.raw_settings))
        return {"base": self.preset, "vary_data": self.vary_data, "margin": 100 * self.margin, **settings}


def read_experiment_file(
    verb: str, source: Source, overrides: Flat, shipped: Path, workspace: Workspace, beside: Path = Path()
) -> ExperimentFile:
    """Read a search or study, together with the plan that is stored under its name."""
    kind, get_folder = ("search", workspace.search_folder) if verb == "tune" else ("study", workspace.study_folder)
    user_file = read_user_file(source, shipped, kind, beside)
    stem = Path(user_file.name).stem if user_file else str(source)
    name = plans.validate_name(((user_file.content if user_file else {}) | overrides).get("name"))
    plan = plans.load(get_folder(name) if name else None)
    content = user_file.content if user_file else plan.load_file(stem, shipped, kind)
    title = name if name and stem == kind else stem
    name = name or generate_name(stem)
    command = format_command(get_folder(name), source, overrides)
    return ExperimentFile(stem, title, name, command, content, plan, user_file)


def read_spec(
    file: ExperimentFile,
    overrides: Flat,
    section: type[S],
    blocks: Sequence[str],
    streams: Streams,
    study: Spec | None = None,
) -> tuple[S, Spec]:
    """Return the experiment's own settings, as a `section`, and the settings that its runs start from.

    The caller has taken its `blocks`, which only it can read, out of the file and the overrides. A search may be part
    of a `study`.
    """
    plan, content = file.plan, dict(file.content)
    inline_base = content.pop("base") if isinstance(content.get("base"), dict) else None
    section_in_file, run_in_file = schema.split(flatten(content), section)
    section_overrides, run_overrides = schema.split(overrides, section)
    planned = plan.find_changed_defaults(schema.defaults(section))
    settings = schema.validate(section, planned | section_in_file | section_overrides)
    defaults = pop_prefixed(run_in_file, "defaults") | pop_prefixed(run_overrides, "defaults")
    source: Source | None
    if "base" in section_overrides:
        source, beside = settings.base, Path()
    else:
        source, beside = inline_base or settings.base, file.folder
    preset, base_files = resolve_base_chain(source, beside)
    layers = [base_file.content for base_file in base_files]

    if study:
        unset = {key: value for key, value in defaults.items() if key not in study.raw_settings}
        added, raw_settings = _merge_over_study(study, merge_layers(unset, *layers, run_in_file), run_overrides)
    else:
        changes = {"tracking.experiment": None} | run_in_file | run_overrides | {"name": file.name}
        added, raw_settings = {}, merge_layers(defaults, merge_layers(plan.get_base_layer(preset), *layers), changes)
    plugins.load(raw_settings.get("plugins"))
    require_known(run_in_file | run_overrides, [*list_known_settings(), *schema.fields(section), *blocks])
    base = streams.resolve(plans.configure(plan, raw_settings))
    written = [plan.get_base_layer(preset), *layers, run_in_file, run_overrides]
    data_title = ", ".join(file.datasets) or base.data.title
    spec = Spec(
        name=file.name,
        plan=plan,
        preset=preset,
        source=source if isinstance(source, str) else preset or "fbcc's defaults",
        raw_settings=raw_settings,
        base=base,
        command=file.command,
        vary_data=settings.vary_data,
        files=[file.user_file, *base_files] if file.user_file else base_files,
        resumes_as=file.name,
        added=added,
        resolve=streams.resolve,
        margin=settings.margin / 100,
        ledger=study.ledger if study else _inherit_from_tuned_base(written, base, streams),
        experiment=base.tracking.experiment or f"{file.title} on {data_title}"[:MAX_TITLE_LENGTH],
        data_title=data_title,
        model_name=base.tracking.experiment or file.stem,
    )
    if study:
        inherited = ("preset", "source", "command", "vary_data", "resumes_as")
        spec = replace(spec, **{name: getattr(study, name) for name in inherited})
        # Each of a study's searches has its own MLflow experiment and its own champion.
        ending = file.name.removeprefix(study.name)
        experiment = study.experiment + ending if base.tracking.experiment else f"{file.name} on {data_title}"
        spec = replace(spec, experiment=experiment, model_name=study.model_name + ending)
    return settings, spec


def _inherit_from_tuned_base(layers: Sequence[Flat], base: Config, streams: Streams) -> Ledger:
    """Return the ledger of the search that chose the base, if one did. Later layers may have changed its data."""
    if not base.tuned.objective:
        return Ledger()
    count = max(number for number, layer in enumerate(layers, 1) if "tuned.objective" in layer)
    file = storage.to_path(base.tuned.ledger) if base.tuned.ledger else None
    return inherit_ledger(file, merge_layers(*layers[:count]), base.tuned.last_seed or 0, base.data, streams)


def _merge_over_study(study: Spec, in_files: Flat, overrides: Flat) -> tuple[Flat, Flat]:
    """Return what a search's files add, and all its settings. The study's base replaces its preset and its data."""
    added = {key: value for key, value in in_files.items() if not key.startswith(("data.", *SHARED_SETTINGS))}
    sources = [source for layer in (study.raw_settings, in_files) for source in plugins.resolve(layer.get("plugins"))]
    return added, merge_layers(study.raw_settings, added, overrides, {"plugins": list(dict.fromkeys(sources))})


def pop_prefixed(settings: Flat, block: str) -> Flat:
    """Remove the `BLOCK.KEY` entries from `settings`, and return them by KEY."""
    return {key.removeprefix(f"{block}."): settings.pop(key) for key in list(settings) if key.startswith(f"{block}.")}


def require_none_shared(changes: Flat) -> None:
    """Refuse a study's variant, or its search, that changes a setting which all variants share."""
    if fixed := [key for key in changes if key.startswith(("base", *SHARED_SETTINGS))]:
        raise BadInput(f"{fixed[0]} is the same for all variants; set it at the top of the file")


def require_no_bounds(block: str, entries: Flat) -> None:
    """Refuse a range written as {min: 2, max: 5}, as other tools have it. It would be read as two unknown settings."""
    for key, low in entries.items():
        setting, _, end = key.rpartition(".")
        if end in ("min", "low"):
            high = entries.get(f"{setting}.max", entries.get(f"{setting}.high", "HIGH"))
            raise BadInput(f"{block}.{setting}: write its bounds as {{range: [{low}, {high}]}}")


def can_run(changes: Flat, spec: Spec, streams: Streams) -> bool:
    try:
        checks.check_run(spec.config(changes), streams)
    except BadInput:
        return False
    return True


def has_effect(key: str, config: Config, streams: Streams) -> bool:
    """Return whether a run with this config would read the setting. That is assumed of a run that cannot start."""
    if key not in config.flat():
        return False
    try:
        return key not in streams.preview(config).unused
    except BadInput:
        return True


def describe_no_effect(key: str, config: Config) -> str:
    sentence = f"{key} has no effect on this {config.method.name} model"
    if config.method.name == "frozen":
        return f"{sentence}, whose teacher is frozen; to train FBCC on its features, set method.name=fbcc"
    return sentence
