"""A run's whole configuration, put together from a preset or file and the user's overrides."""

import json
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from fbcc import storage
from fbcc.config import versions
from fbcc.config.keys import Flat, require_known
from fbcc.config.layers import chosen, layered
from fbcc.config.plugins import Plugin, find, resolve
from fbcc.config.schema import Name, Section, fields, validate
from fbcc.data.cutting import Reader, load_stream
from fbcc.data.settings import DataSettings
from fbcc.data.sources import read_source
from fbcc.data.stream import Stream
from fbcc.methods.registry import method_settings
from fbcc.model.settings import ModelSettings, TrainSettings
from fbcc.runtime.placement import ScaleSettings

log = logging.getLogger(__name__)

Sources = Annotated[list[str], BeforeValidator(lambda sources: resolve(sources))]
FREE = ("name", "scale.", "tracking.", "train.checkpoint_seconds", "data.path", "plugins", "tuned.")


class TrackingSettings(Section):
    enabled: bool = True
    """Record the run in MLflow."""
    experiment: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The MLflow experiment. Default: the data set's name; for a search or study, its file's."""


class TunedSettings(Section):
    """A search writes these into its winner's file, so that a study of the winner keeps clear of what chose it."""

    objective: str | None = None
    """The metric that it was chosen by."""
    last_seed: NonNegativeInt | None = None
    """The highest seed that the search used."""


class Config(ModelSettings):
    name: Name | None = None
    """The same name in the same workspace resumes. Default: a new one."""
    plugins: Sources = Field([])
    """Python files or modules that define [students, losses, methods or data sets](extending.md)."""
    data: DataSettings = DataSettings()
    scale: ScaleSettings = ScaleSettings()
    tracking: TrackingSettings = TrackingSettings()
    tuned: TunedSettings = TunedSettings()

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
        if self.data.kinds_recur and (self.method.supervised or self.method.offline):
            raise ValueError(f"{self.method.name} needs each task's classes to be new, and their number to be given")
        if self.method.name == "embeddings" and self.data.name != "embeddings":
            raise ValueError("method.name=embeddings needs data.name=embeddings, as in the preset embeddings")
        if self.data.name == "embeddings" and not self.method.takes_rows:
            raise ValueError(f"{self.method.name} needs images, and data.name=embeddings gives it none")
        return self

    @property
    def stream_key(self) -> str:
        """Equal for runs that `load_stream` gives the same stream."""
        return f"{self.method.offline} {self.method.supervised} {self.data.model_dump_json()}"

    def load_stream(self, cache: Path, read: Reader = read_source) -> Stream:
        if self.method.supervised and not self.data.holdout:
            log.warning("data.holdout=0: %s is scored on the images whose labels it was given", self.method.name)
        with storage.reading(cache) if self.data.paths else nullcontext():  # Keeps `fbcc clean` out.
            stream = load_stream(self.data, cache, supervised=self.method.supervised, read=read)
        return stream.all_at_once() if self.method.offline else stream

    def outcome_settings(self) -> Flat:
        """The settings that a resumed run must share. Data may move, because its fingerprint is compared instead."""
        return {key: value for key, value in self.flat().items() if not key.startswith(FREE)}

    def computation(self, tasks: int) -> str:
        """Equal for settings that must give the same run over so many tasks, such as any M that is at least that."""
        return json.dumps(self.through(tasks) | {"data.path": self.flat()["data.path"]}, sort_keys=True)

    def contents(self) -> Flat:
        """What stands behind the names and paths in these settings."""
        found: Flat = {"the plug-ins' code": {str(each): each.version for each in self.used_plugins()}}
        if self.teacher.file and Path(self.teacher.file).is_file():
            found["the teacher's weights file"] = versions.of_files([self.teacher.file])
        return found

    def used_plugins(self) -> list[Plugin]:
        return find(self.plugin_names(), "this run")

    def through(self, task: int) -> Flat:
        return {key: value for key, value in super().through(task).items() if not key.startswith(FREE)}


def known_settings() -> list[str]:
    """With `methods.NAME.*`, where a preset keeps each method's defaults."""
    per_method = {
        name: fields(section) | fields(TrainSettings, "train.") for name, section in method_settings().items()
    }
    return [*fields(Config), *(f"methods.{name}.{key}" for name, own in per_method.items() for key in own)]


def make_config(*layers: Flat) -> Config:
    """Any plug-ins that the layers name must have been loaded."""
    flat = layered(*layers)
    require_known(flat, known_settings())
    implied = {"teacher.crop": False} if flat.get("data.fit") == "pad" else {}
    return validate(Config, implied | chosen(flat))
