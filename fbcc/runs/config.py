"""A run's whole configuration, put together from a preset or file and the user's overrides."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from fbcc.config.keys import Flat, flatten, require_known
from fbcc.config.layers import apply_method_defaults, merge_layers
from fbcc.config.plugins import Plugin, find, resolve
from fbcc.config.schema import Name, Section, fields, validate
from fbcc.data.datasets import DATASETS
from fbcc.data.settings import DataSettings
from fbcc.methods.registry import get_settings_classes
from fbcc.model.settings import ModelSettings, TrainSettings
from fbcc.runtime.placement import ScaleSettings

Sources = Annotated[list[str], BeforeValidator(lambda sources: resolve(sources))]


class TrackingSettings(Section):
    enabled: bool = True
    """Record the run in MLflow."""
    experiment: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The MLflow experiment. Default: the data's name; for a search or study, `FILE on DATA`."""


class TunedSettings(Section):
    """The settings that a search writes into its winner's file, so that a study keeps clear of what chose it."""

    objective: str | None = None
    """The metric that it was chosen by."""
    last_seed: NonNegativeInt | None = None
    """The highest seed that the search used."""
    ledger: str | None = None
    """The file that lists the images on which it was chosen."""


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
    def _check_workers(self) -> Self:
        if self.scale.workers > 1 and self.train.cuda_graph:
            raise ValueError(
                "train.cuda_graph cannot capture what workers send each other: set scale.workers to 0 or 1"
            )
        return self

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.method.supervised and not self.data.labelled:
            raise ValueError(
                f"{self.method.name} learns from labels, and data.clusters says that there are none. "
                "Give data.path one folder that holds a folder for each class"
            )
        if self.data.kinds_recur and (self.method.supervised or self.method.offline):
            raise ValueError(f"{self.method.name} needs each task's classes to be new, and their number to be given")
        if self.method.name == "embeddings" and self.data.name != "embeddings" and self.data.name in DATASETS:
            raise ValueError("method.name=embeddings needs data.name=embeddings, as in the preset embeddings")
        if self.data.name == "embeddings" and not self.method.takes_rows:
            raise ValueError(f"{self.method.name} needs images, and data.name=embeddings gives it none")
        return self

    def with_data(self, data: DataSettings) -> Self:
        """Return the config with other data settings, which are checked like any."""
        checked = validate(type(self), self.flat() | flatten(data.flat(), "data."))
        return self.model_copy(update={"data": checked.data})

    def find_plugins(self) -> list[Plugin]:
        return find(self.plugin_names(), "this run")


def list_known_settings() -> list[str]:
    """List every setting's key, with `methods.NAME.*`, where a preset keeps each method's defaults."""
    per_method = {
        name: fields(section) | fields(TrainSettings, "train.") for name, section in get_settings_classes().items()
    }
    return [*fields(Config), *(f"methods.{name}.{key}" for name, keys in per_method.items() for key in keys)]


def make_config(*layers: Flat) -> Config:
    """Merge and check layers of settings. Any plug-ins that they name must have been loaded."""
    flat = merge_layers(*layers)
    require_known(flat, list_known_settings())
    implied = {"teacher.crop": False} if flat.get("data.fit") == "pad" else {}
    return validate(Config, implied | apply_method_defaults(flat))
