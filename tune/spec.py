"""A search as its file and the command line describe it, checked before anything starts."""

import math
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

from pydantic import Field, PositiveInt
from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat, flatten, nest
from fbcc.config.plan import Plan
from fbcc.config.schema import Section
from fbcc.data.stream import Stream
from fbcc.groups.group import Group
from fbcc.groups.plan import (
    RESERVE,
    GroupSettings,
    Spec,
    command_line,
    has_effect,
    no_effect,
    open_file,
    read_spec,
    take,
)
from fbcc.runs import checks
from fbcc.runs.config import Config
from fbcc.runs.identity import has_begun
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams
from fbcc.runtime.placement import ScaleSettings
from fbcc.training import results

from . import space as spaces
from .trials import Trial

SEARCHES = Path(__file__).parent / "searches"
STUDENTS = "method.students"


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


class SearchSettings(GroupSettings):
    trials: int = Field(20, ge=1, le=spaces.MOST_TRIALS)
    """Trials in all, the base preset's included. Raise it to extend a finished search."""
    objective: str | list[str] | None = None
    """A metric or several; the first decides. Default: `class_il`, else `global`, else `label_free`."""
    prune: PruneSettings = PruneSettings()
    select: SelectSettings = SelectSettings()


@dataclass(frozen=True)
class Search(Spec):
    settings: SearchSettings
    space: spaces.Space
    objectives: list[str]
    limits: dict[str, float]
    """The most parameters allowed, by metric name."""
    tasks: int

    @property
    def scale(self) -> ScaleSettings:
        """A search always runs on Ray."""
        return self.base.scale.model_copy(update={"workers": max(1, self.base.scale.workers)})

    @cached_property
    def size(self) -> float:
        """How many different runs the space and the base preset hold. Infinite if that is over `settings.trials`."""
        base, dimensions = self.base.flat(), self.space.dimensions
        distinct = {self.computation(self.space.at(base))}
        for chosen in self.space.combinations(base, Random(0)):
            distinct.add(self.computation(chosen))
            # A setting that has yet to matter when the run ends leaves even a continuous range with only one run.
            other = chosen | {key: dimensions[key].values[0] for key in chosen if dimensions[key].is_continuous}
            if len(distinct) > self.settings.trials or self.computation(other) != self.computation(chosen):
                return math.inf
        return len(distinct)

    @property
    def trials(self) -> int:
        return int(min(self.settings.trials, self.size))

    @property
    def is_exhaustive(self) -> bool:
        return self.size <= self.settings.trials

    def computation(self, chosen: Flat) -> str:
        """Equal for choices that must give the same run."""
        try:
            config = self.config(chosen)
        except BadInput:
            return repr(sorted(chosen.items()))
        return config.computation(sys.maxsize if "data.tasks" in chosen else self.tasks)

    def for_selection(self, chosen: Flat) -> Config:
        """With a holdout, half of it is reserved, so that the winner's score is not the one it was chosen on."""
        config = self.config(chosen)
        reserve = (config.data.reserve or RESERVE) if config.data.holdout else 0
        return self.config(chosen | {"data.reserve": reserve})

    def on_fresh_seed(self, chosen: Flat, seed: int) -> Config:
        return self.reseeded(self.for_selection(chosen), seed)

    def run_of(self, trial: Trial, group: Group, seed: int | None = None) -> Run:
        """With a `seed`, its rerun."""
        name = trial.name if seed is None else f"{trial.name}-seed-{seed}"
        config = self.for_selection(trial.chosen) if seed is None else self.on_fresh_seed(trial.chosen, seed)
        tags = {"kind": "trial" if seed is None else "rerun"}
        return group.run(config.model_copy(update={"name": name}), f"runs/{name}", tags, group.run_id)

    def over_limit(self, config: Config, stream: Stream) -> str | None:
        """Which limit it breaks, if any. Raises BadInput if it cannot train at all."""
        counts = {f"parameters/{part}": count for part, count in checks.check(config, stream).items()}
        over = [name for name, limit in self.limits.items() if counts.get(name, 0) > limit]
        return f"{over[0]} is {counts[over[0]]:,}, over the limit of {self.limits[over[0]]:,.0f}" if over else None

    @property
    def rungs(self) -> list[int]:
        """The tasks after which ASHA compares trials.

        M first matters in task M + 1. Between the smallest and largest M searched, it has shown for some trials and
        not for others, so no comparison is made there.
        """
        prune, searched = self.settings.prune, self.space.dimensions
        is_score = results.is_score(self.objectives[0]) and not results.ONE_TASK.search(self.objectives[0])
        if (
            not prune.enabled
            or len(self.objectives) > 1
            or not is_score
            or searched.keys() & {"data.tasks", "method.name"}
        ):
            return []
        counts = [*searched[STUDENTS].values, self.base.flat().get(STUDENTS, 2)] if STUDENTS in searched else [0]
        steps = (prune.first_task * prune.factor**power for power in range(self.tasks))
        return [task for task in steps if task < self.tasks and not min(counts) < task <= max(counts)]

    def identity(self) -> dict[str, Any]:
        """What a resumed search must share."""
        space = {f"space.{key}": asdict(dimension) for key, dimension in self.space.dimensions.items()}
        goal = {"objective": self.objectives, "limits": self.limits, "space": list(self.space.dimensions)}
        return self.base.outcome_settings() | goal | space

    def contents(self) -> Flat:
        """Of every plug-in and weights file that a trial could use."""
        contents = [config.contents() for config in self.corners()]
        code = {name: version for corner in contents for name, version in corner["the plug-ins' code"].items()}
        return contents[0] | {"the plug-ins' code": code}

    def corners(self) -> list[Config]:
        """The base, and the base with each choice or end of each dimension, under that dimension's conditions."""
        configs = [self.base]
        for key, dimension in self.space.dimensions.items():
            conditions = {other: allowed[0] for other, allowed in dimension.when.items()}
            for value in dimension.values:
                with suppress(BadInput):
                    configs.append(self.config(conditions | {key: value}))
        return configs


def load(source: str, overrides: Flat, streams: Streams) -> Search:
    command, overrides = command_line("tune", source, overrides), dict(overrides)
    file = open_file(source, overrides, SEARCHES, "search", streams.workspace.search)
    entries = spaces.entries(file.content.pop("space", {})) | spaces.entries(nest(take(overrides, "space")))
    # A setting fixed on the command line is no longer searched.
    entries = {key: entry for key, entry in entries.items() if entry is not None and key not in overrides}
    file = file._replace(content=flatten(file.content))
    limits = take(file.content, "limits") | take(overrides, "limits")
    settings, spec = read_spec(command, file, overrides, SearchSettings, ["space", "limits"])
    space = spaces.parse(entries, schema.fields(Config))

    stream = streams.of(spec.base)
    checks.check(spec.base, stream)
    metrics = streams.preview(spec.base).metrics
    search = Search(
        **vars(spec),
        settings=settings,
        space=space,
        objectives=_objectives(settings.objective, metrics, spec.plan),
        limits=_limits(limits, metrics),
        tasks=len(stream.tasks),
    )
    if not has_begun(streams.workspace.search(spec.name)):  # One that has begun can always go on.
        for config in search.corners():
            if config.plugin_names() != spec.base.plugin_names():
                checks.check(config, streams.of(config))
        _require_effect(search, streams)
    checks.warn_of_unweighted_losses(search.corners())
    return search


def _objectives(written: str | list[str] | None, metrics: list[str], plan: Plan) -> list[str]:
    if not written:
        written = plan.defaults["objective"] = next(name for name in results.USUAL if name in metrics)
    return [results.full_name(name, metrics) for name in ([written] if isinstance(written, str) else written)]


def _limits(written: Flat, metrics: list[str]) -> dict[str, float]:
    counts = [metric for metric in metrics if metric.startswith("parameters/")]
    return {
        results.full_name(name, counts): schema.typed(FieldInfo(annotation=float), f"limits.{name}", limit)
        for name, limit in written.items()
    }


def _require_effect(search: Search, streams: Streams) -> None:
    corners = search.corners()
    for key, dimension in search.space.dimensions.items():
        if not any(has_effect(key, config, streams) for config in corners if dimension.applies(config.flat())):
            raise BadInput(f"space.{no_effect(key, search.base)}. Leave it out, or give it a `when`")
