"""A search, ready to run: its space, its runs, and how they are compared."""

import math
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.plugins import Plugin
from fbcc.data.stream import Stream
from fbcc.evaluation import results
from fbcc.experiments.experiment import Group
from fbcc.experiments.spec import RESERVE, Spec
from fbcc.runs import checks
from fbcc.runs.config import Config
from fbcc.runs.inputs import TRIALS, Inputs
from fbcc.runs.run import Run
from fbcc.runtime.placement import ScaleSettings

from .precedents import Guide, Script
from .settings import SearchSettings
from .space import Space
from .trials import Trial

STUDENTS = "method.students"


@dataclass(frozen=True)
class Search(Spec):
    settings: SearchSettings
    space: Space
    objectives: list[str]
    limits: dict[str, float]
    """The most parameters allowed, by metric name."""
    tasks: int
    begun: list[Trial]
    """The trials that it had when this command began. Their space may have been another."""
    guide: Guide | None
    script: Script | None

    @property
    def scale(self) -> ScaleSettings:
        """A search always runs on Ray."""
        return self.base.scale.model_copy(update={"workers": max(1, self.base.scale.workers)})

    @cached_property
    def size(self) -> float:
        """How many trials there are once every run in the space is tried. Infinite if over `settings.trials`."""
        base, dimensions = self.base.flat(), self.space.dimensions
        fixed = [trial.chosen for trial in (self.script.trials if self.script else self.begun)] or [self.space.at(base)]
        distinct = set(map(self.computation, fixed))
        repeated = len(fixed) - len(distinct)  # By a search of format 1 or 2.
        for chosen in self.space.combinations(base, Random(0)):
            distinct.add(self.computation(chosen))
            # A setting that has yet to matter when the run ends leaves even a continuous range with only one run.
            other = chosen | {key: dimensions[key].values[0] for key in chosen if dimensions[key].is_continuous}
            if len(distinct) + repeated > self.settings.trials or self.computation(other) != self.computation(chosen):
                return math.inf
        return len(distinct) + repeated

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

    def point(self, trial: Trial) -> Flat:
        """Its value of each searched setting. One that was added to the space later has the base preset's."""
        return self.space.at(self.base.flat() | trial.chosen)

    def is_inside(self, trial: Trial) -> bool:
        """Whether today's space holds it, so that it may win. The base preset always may."""
        base, point = self.base.flat(), self.point(trial)
        return not trial.number or all(
            self.space.dimensions[key].holds(value) if key in point else value == base.get(key)
            for key, value in trial.chosen.items()
        )

    def contenders(self, trials: list[Trial]) -> list[Trial]:
        return [replace(trial, chosen=self.point(trial)) for trial in trials if self.is_inside(trial)]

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

    def identity(self) -> Flat:
        """What a resumed search must share. Its space is free to change."""
        return self.base.outcome_settings() | {"objective": self.objectives, "limits": self.limits}

    def plugins(self) -> list[Plugin]:
        """All that a trial could use, or be judged by."""
        measures = {objective.rpartition("/")[2] for objective in self.objectives}
        metrics = [metric for metric in plugins.of_kind("metric") if metric.name in measures]
        return [*(plugin for config in self.corners() for plugin in config.used_plugins()), *metrics]

    def repeat_file(self, inputs: Inputs, trials: int) -> dict[str, Any]:
        """The file that repeats it. Parallel trials are chosen in the order in which others end, so it follows them."""
        own = {"objective": self.objectives, "limits": self.limits, "select": self.settings.select.model_dump()}
        return self.repeating(inputs) | own | {"trials": trials, "follow": TRIALS, "space": self.space.written()}

    def corners(self) -> list[Config]:
        """The base, and the base with each choice or end of each dimension, under that dimension's conditions."""
        configs = [self.base]
        for key, dimension in self.space.dimensions.items():
            conditions = {other: allowed[0] for other, allowed in dimension.when.items()}
            for value in dimension.values:
                with suppress(BadInput):
                    configs.append(self.config(conditions | {key: value}))
        return configs
