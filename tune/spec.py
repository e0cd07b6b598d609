"""A search, ready to run: its space, its runs, and how they are compared."""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.evaluation import results
from fbcc.experiments.experiment import Experiment
from fbcc.experiments.ledger import Images, Ledger, LedgerScreen, Subset
from fbcc.experiments.spec import Spec
from fbcc.runs import checks
from fbcc.runs.archive import TRIALS_FILE, Archive
from fbcc.runs.config import Config
from fbcc.runs.key import RunKey
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams
from fbcc.runtime.placement import ScaleSettings

from .precedents import SearchRecording, WarmStart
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
    """The trials that the search had when this command began. Their space may have been another."""
    warm_start: WarmStart | None
    recording: SearchRecording | None
    set_aside: Ledger = field(default_factory=Ledger)
    """The images that any trial reserves, if trials cut the data differently. No other trial may score them."""

    def make_screen(self) -> LedgerScreen:
        """Return a screen under which only the reserved images judge. The others may help to choose again."""
        return LedgerScreen(scored=self.set_aside, reserved=self.ledger)

    @property
    def scale(self) -> ScaleSettings:
        """The scale of a trial. It takes one core without Ray too, and so rounds its sums as it would on Ray."""
        return self.base.scale.model_copy(update={"cpus": self.base.scale.cpus or 1})

    @cached_property
    def size(self) -> float:
        """The number of trials once every run in the space is tried. It is infinite if over `settings.trials`."""
        base, dimensions = self.base.flat(), self.space.by_setting
        known = self.recording.trials if self.recording else self.begun
        fixed = [trial.chosen for trial in known] or [self.space.project(base)]
        distinct = set(map(self.digest_choice, fixed))
        repeated = len(fixed) - len(distinct)  # A stored search may have tried one run twice.
        for chosen in self.space.combinations(base, Random(0)):
            digest = self.digest_choice(chosen)
            distinct.add(digest)
            # A setting that has yet to matter when the run ends leaves even a continuous range with only one run.
            lowest = chosen | {key: dimensions[key].values[0] for key in chosen if dimensions[key].is_continuous}
            if len(distinct) + repeated > self.settings.trials or self.digest_choice(lowest) != digest:
                return math.inf
        return len(distinct) + repeated

    @property
    def trials(self) -> int:
        return int(min(self.settings.trials, self.size))

    @property
    def is_exhaustive(self) -> bool:
        return self.size <= self.settings.trials

    def digest_choice(self, chosen: Flat, tasks: int | None = None) -> str:
        """Return a digest that is equal for choices that must give the same run, or the same first `tasks` tasks."""
        try:
            key = RunKey.from_config(self.config(chosen))
        except BadInput:
            return repr(sorted(chosen.items()))
        return key.digest_prefix(tasks or (sys.maxsize if "data.tasks" in chosen else self.tasks))

    @cached_property
    def shares_prefixes(self) -> bool:
        """Whether two trials can have a first task in common. They cannot if a range that always applies affects it."""
        ranges = {key: dimension for key, dimension in self.space.dimensions.items() if dimension.is_continuous}
        return all(
            dimension.when or len({self.digest_choice({key: end}, 1) for end in dimension.values}) == 1
            for key, dimension in ranges.items()
        )

    def get_point(self, trial: Trial) -> Flat:
        """Return a trial's value of each searched setting. One that joined the space later has the base preset's."""
        return self.space.project(self.base.flat() | trial.chosen)

    def is_inside(self, trial: Trial) -> bool:
        """Return whether today's space holds a trial, so that it may win. The base preset always may."""
        base, point = self.base.flat(), self.get_point(trial)
        return not trial.number or all(
            self.space.by_setting[key].holds(point) if key in point else value == base.get(key)
            for key, value in trial.chosen.items()
        )

    def list_contenders(self, trials: list[Trial]) -> list[Trial]:
        return [replace(trial, chosen=self.get_point(trial)) for trial in trials if self.is_inside(trial)]

    def configure_trial(self, chosen: Flat) -> Config:
        """Return a trial's config. Some scored images are reserved, so that what chose a winner does not judge it."""
        return self.config(chosen | {"data.reserve": self.get_reserve(self.config(chosen))})

    def configure_rerun(self, chosen: Flat, seed: int) -> Config:
        return self.with_seed(self.configure_trial(chosen), seed)

    def plan_run(self, trial: Trial, experiment: Experiment, seed: int | None = None) -> Run:
        """Return a trial's run, or with a `seed` its rerun."""
        name = trial.name if seed is None else f"{trial.name}-seed-{seed}"
        config = self.configure_trial(trial.chosen) if seed is None else self.configure_rerun(trial.chosen, seed)
        config = config.model_copy(update={"name": name})
        tags = {"kind": "trial" if seed is None else "rerun"}
        return experiment.plan_run(
            config, f"runs/{name}", tags, experiment.mlflow_id, shares_prefixes=self.shares_prefixes
        )

    def require_within_limits(self, config: Config, streams: Streams) -> None:
        """Refuse a trial that breaks a limit, or that cannot train at all."""
        counts = {f"parameters/{part}": count for part, count in checks.check_run(config, streams).items()}
        for name, limit in self.limits.items():
            if counts.get(name, 0) > limit:
                raise BadInput(f"{name} is {counts[name]:,}, over the limit of {limit:,.0f}")

    @property
    def rungs(self) -> list[int]:
        """The tasks after which ASHA compares trials.

        M first matters in task M + 1. Between the smallest and largest M searched, it has shown for some trials and
        not for others, so no comparison is made there.
        """
        prune, searched = self.settings.prune, self.space.by_setting
        is_score = results.is_score(self.objectives[0]) and not results.SINGLE_TASK_METRIC.search(self.objectives[0])
        are_comparable = not searched.keys() & {"data.tasks", "method.name"}
        if not (prune.enabled and len(self.objectives) == 1 and is_score and are_comparable):
            return []
        counts = [0]
        if dimension := searched.get(STUDENTS):
            choices = [self.base.flat(), *map(dimension.to_settings, dimension.values)]
            counts = [choice.get(STUDENTS, 2) for choice in choices]
        steps = (prune.first_task * prune.factor**power for power in range(self.tasks))
        return [task for task in steps if task < self.tasks and not min(counts) < task <= max(counts)]

    def make_search_key(self, streams: Streams) -> RunKey:
        """Return what a resumed search must share. Its space is free to change."""
        measures = {objective.rpartition("/")[2] for objective in self.objectives}
        judging = [metric for metric in plugins.list_by_kind("metric") if metric.name in measures]
        searched = [plugin for config in self.list_corners() for plugin in config.find_plugins()]
        key = self.make_key(self.base, streams, [*searched, *judging])
        return replace(key, criteria={"objective": self.objectives, "limits": self.limits})

    def make_repeat_file(self, archive: Archive, trials: int) -> dict[str, Any]:
        """Return the file that repeats the search. It follows the trials, which depended on the order of their ends."""
        judging = {"objective": self.objectives, "limits": self.limits, "select": self.settings.select.model_dump()}
        exploring = {"trials": trials, "follow": TRIALS_FILE, "space": self.space.to_dict()}
        return self.to_repeat_settings(archive) | judging | exploring | {"register_as": self.model_name}

    def plan_ledger(self, subsets: Sequence[Subset], streams: Streams) -> Ledger:
        """Return the images that its runs may have in these subsets, on any of its seeds."""
        select, trials = self.settings.select, self.list_corner_trials()
        seeds = range(self.base.seed + 1, self.base.seed + 1 + select.seeds * select.rounds)
        reruns = [self.with_seed(trial, seed) for trial in trials for seed in seeds]
        return Ledger((Images.collect([config.data for config in (*trials, *reruns)], subsets, streams),))

    def list_embeddings(self, streams: Streams) -> list[Flat]:
        """List the base preset's choices, and a choice for each other recipe of views that the space names."""
        base = self.space.project(self.base.flat())
        choices = [dimension for dimension in self.space.dimensions.values() if dimension.kind == "choices"]
        by_views = {self.base.augment.embedded_views: base}
        for chosen in (base | dimension.to_settings(value) for dimension in choices for value in dimension.values):
            with suppress(BadInput):
                config = self.config(chosen)
                if config.augment.embedded_views not in by_views:
                    checks.check_run(config, streams)
                    by_views[config.augment.embedded_views] = chosen
        return list(by_views.values())

    def list_corner_trials(self) -> list[Config]:
        """List the corners as trials would run them, one for each way of cutting the data."""
        corners = {config.data.model_dump_json(): config for config in self.list_corners()}.values()
        reserving = [config.data.model_copy(update={"reserve": self.get_reserve(config)}) for config in corners]
        return [config.model_copy(update={"data": data}) for config, data in zip(corners, reserving, strict=True)]

    def list_corners(self) -> list[Config]:
        """List the base, and the base with each choice or end of each dimension, under that dimension's conditions."""
        configs = [self.base]
        for dimension in self.space.dimensions.values():
            is_active = dimension.is_active(self.base.flat())
            conditions = {} if is_active else {other: allowed[0] for other, allowed in dimension.when.items()}
            for value in dimension.values:
                with suppress(BadInput):
                    configs.append(self.config(conditions | dimension.to_settings(value)))
        return configs
