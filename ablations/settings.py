"""A study's own settings."""

from pydantic import Field

from fbcc.config.schema import Name
from fbcc.experiments.spec import ExperimentSettings

MAX_RUNS = 2000


class StudySettings(ExperimentSettings):
    seeds: int = Field(5, ge=1, le=MAX_RUNS)
    """Runs of each variant, from `seed` upwards. Raise it to extend a finished study."""
    reference: str | None = None
    """The variant that the others are compared with. Default: the one that equals the base, or else the first."""
    metrics: str | list[str] | None = None
    """What is compared. Default: `known`, its forgetting and `global`; or `class_il`, its forgetting and `task_il`."""
    note: str | None = None
    """Printed under the report's tables."""
    trials: int | None = Field(None, ge=0)
    """For each variant that is a search. Default: the most that any of them asks for. With 0, none is tuned."""
    tuned_on: str | None = None
    """The one of the `datasets` on which the searches run. Its winners then meet on all. Default: each has its own."""
    search: Name | None = None
    """The search whose winner `fbcc ablate winner` explains."""
    searches: list[Name] = Field([])
    """Finished searches, whose winners become variants. Without a `base`, the study runs on the first one's data."""
