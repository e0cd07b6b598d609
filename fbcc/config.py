"""A run's whole configuration, put together from a preset or file and the user's overrides."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from fbcc import settings
from fbcc.data.settings import DataSettings
from fbcc.errors import BadInput
from fbcc.settings import Flat, Name, Section
from fbcc.training.recipe import Recipe

PRESETS = Path(__file__).parent / "presets"
FREE = ("name", "scale.", "tracking.", "train.checkpoint_seconds", "data.path")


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
    return own if base is None else preset_settings(str(base), path.parent, (*chain, path)) | own


def make_config(flat: Flat) -> Config:
    return settings.validate(Config, flat)
