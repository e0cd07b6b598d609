"""A search's own settings."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from fbcc.config.schema import Name, Section
from fbcc.experiments.spec import ExperimentSettings

from .space import MAX_TRIALS


class PruneSettings(Section):
    enabled: bool = True
    """Stop weak trials early with ASHA. Off with several objectives, where weak on one may be best on another."""
    first_task: PositiveInt = 2
    """The first task after which a trial can be stopped."""
    factor: int = Field(2, ge=2)
    """One trial in this many goes on at each comparison, and comparisons are this many times further apart."""


class SelectSettings(Section):
    top: PositiveInt = 3
    """How many of the best trials are rerun beside the base preset."""
    seeds: PositiveInt = 5
    """Fresh seeds for each candidate in a round. A verdict needs at least 2."""
    rounds: int = Field(4, ge=1, le=20)
    """The most rounds. Another follows only while the verdict is open, and only for the close candidates."""
    floor: bool = True
    """Then compare the winner with [the best method that trains nothing](experiments.md#the-floor-and-the-ceiling)."""
    within: float | None = Field(None, gt=0, le=100)
    """Choose instead the smallest trial that is confirmed to be at most this many points behind the base preset."""


class BudgetSettings(Section):
    minutes: PositiveFloat | None = None
    """The search ends in about this time, selection included. It replaces `trials`, unless that is set beside it."""


class SearchSettings(ExperimentSettings):
    trials: int = Field(20, ge=1, le=MAX_TRIALS)
    """Trials in all, the base preset's included. Raise it to extend a finished search."""
    objective: str | list[str] | None = None
    """A metric or several; the first decides. Default: `class_il`, else `global`, else `label_free`."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """`tpe` learns from the earlier trials, `random` does not, and `grid` tries every combination."""
    start_from: Name | None = None
    """Another search in the workspace, whose best trials come first, and whose scores guide the sampler."""
    follow: str | None = None
    """A search's `inputs/trials.json`, whose trials are then run and stopped exactly as they were."""
    register_as: Annotated[str, Field(min_length=1)] | None = None
    """The name of the winner's model in MLflow. Default: any `tracking.experiment`, or the search file's name."""
    budget: BudgetSettings = BudgetSettings()
    prune: PruneSettings = PruneSettings()
    select: SelectSettings = SelectSettings()
