"""A run's whole configuration, put together from a preset or file and the user's overrides."""

import logging
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from fbcc import settings
from fbcc.data.settings import DataSettings
from fbcc.data.stream import Stream, load_stream
from fbcc.errors import BadInput
from fbcc.methods.registry import SETTINGS
from fbcc.settings import Flat, Name, Section
from fbcc.training.recipe import Recipe, TrainSettings

log = logging.getLogger(__name__)

PRESETS = Path(__file__).parent / "presets"
FREE = ("name", "scale.", "tracking.", "train.checkpoint_seconds", "data.path")

METHOD_DEFAULTS = [
    f"methods.{name}.{key}"
    for name, section in SETTINGS.items()
    for key in settings.fields(section) | settings.fields(TrainSettings, "train.")
]


class ScaleSettings(Section):
    workers: NonNegativeInt = 1
    """Ray Train workers. 0 trains in this process, without Ray."""
    gpu: Literal["auto"] | bool | Annotated[float, Field(gt=0, le=1)] = "auto"
    """A GPU for each worker, or a fraction of one. `auto` takes one each if there are any."""
    cpus: PositiveInt | None = None
    """Cores for each worker. Default: a lone run shares out the machine's; on a cluster or in a search, 1."""
    min_workers: PositiveInt | None = None
    """Train on as few as this while machines are missing, and grow again when they return. The batch is unchanged."""
    retries: NonNegativeInt = 10
    """How often a run starts again after losing a worker or a node. Other errors are never retried."""
    prefix_cache_gb: NonNegativeFloat = 4.0
    """Room for checkpoints that the runs of studies and searches share while they are identical. 0 turns that off."""

    @model_validator(mode="after")
    def _range(self) -> Self:
        if self.min_workers and self.min_workers > self.workers:
            raise ValueError(f"min_workers={self.min_workers} is more than workers={self.workers}")
        return self


class TrackingSettings(Section):
    enabled: bool = True
    """Record the run in MLflow."""
    experiment: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The MLflow experiment. Default: the data set's name; for a search or study, its file's."""


class Config(Recipe):
    name: Name | None = None
    """The same name in the same workspace resumes. Default: a new one."""
    data: DataSettings = DataSettings()
    scale: ScaleSettings = ScaleSettings()
    tracking: TrackingSettings = TrackingSettings()

    @model_validator(mode="after")
    def _workers_suit(self) -> Self:
        if self.scale.workers > 1 and self.train.cuda_graph:
            raise ValueError(
                "train.cuda_graph cannot capture what workers send each other: set scale.workers to 0 or 1"
            )
        return self

    @model_validator(mode="after")
    def _labels_suit(self) -> Self:
        if self.method.supervised and not self.data.labelled:
            raise ValueError(
                f"{self.method.name} learns from labels, and data.clusters says that there are none. "
                "Give data.path one folder that holds a folder for each class"
            )
        return self

    @property
    def stream_key(self) -> str:
        """Equal for runs that `load_stream` gives the same stream."""
        return f"{self.method.offline} {self.method.supervised} {self.data.model_dump_json()}"

    def load_stream(self, cache: Path) -> Stream:
        if self.method.supervised and not self.data.holdout:
            log.warning("data.holdout=0: %s is scored on the images whose labels it was given", self.method.name)
        stream = load_stream(self.data, cache, self.method.supervised)
        return stream.all_at_once() if self.method.offline else stream

    def outcome_settings(self) -> Flat:
        """The settings that a resumed run must share. Data may move, because its fingerprint is compared instead."""
        return {key: value for key, value in self.flat().items() if not key.startswith(FREE)}

    def through(self, task: int) -> Flat:
        return {key: value for key, value in super().through(task).items() if not key.startswith(FREE)}


def preset_settings(source: str, beside: Path = Path(), chain: tuple[Path, ...] = ()) -> Flat:
    """What a preset or file sets, over whatever its `base` sets."""
    path = settings.locate(source, PRESETS, "preset", beside).resolve()
    if path in chain:
        raise BadInput(f"{path} is its own base")
    own = settings.flatten(settings.read_file(path))
    base = own.pop("base", None)
    return own if base is None else layered(preset_settings(str(base), path.parent, (*chain, path)), own)


def layered(*layers: Flat) -> Flat:
    """Later layers win. One that names another method sets the earlier `method.*` aside, under `methods.NAME.*`."""
    flat: Flat = {}
    for layer in layers:
        if layer.get("method.name", before := _method_name(flat)) != before:
            aside = {
                re.sub(r"^method\.", f"methods.{before}.", k): v for k, v in flat.items() if k.startswith("method.")
            }
            flat = {key: value for key, value in flat.items() if not key.startswith("method.")} | aside
        flat = flat | layer
    return flat


def resolved(*layers: Flat) -> Flat:
    """The layers as one run's settings: `methods.NAME.*` holds that method's defaults for `method.*` and `train.*`."""
    flat = layered(*layers)
    settings.require_known((key for key in flat if key.startswith("methods.")), METHOD_DEFAULTS)
    own = f"methods.{_method_name(flat)}."
    defaults = {key.removeprefix(own): value for key, value in flat.items() if key.startswith(own)}
    defaults = {key if key.startswith("train.") else f"method.{key}": value for key, value in defaults.items()}
    return defaults | {key: value for key, value in flat.items() if not key.startswith("methods.")}


def make_config(*layers: Flat) -> Config:
    return settings.validate(Config, resolved(*layers))


def _method_name(flat: Flat) -> object:
    return flat.get("method.name", "fbcc")
