"""A search's time. It adds up over all the commands that work on the search, and keeps room for the selection."""

import math
import time
from collections import Counter
from statistics import fmean

from fbcc import storage
from fbcc.experiments.experiment import Experiment

from .spec import Search
from .trials import Trial, rank_trials

FILE = "budget.json"
SELECTION_SHARE = 0.4
"""The most of a budget that is kept from the trials. If the first round needs more, it gets fewer seeds."""
CLOSING_SECONDS = 15.0
"""The time that is kept to write the report and register the winner."""
MIN_OVERHEAD_SECONDS = 0.5
UNTRAINED_SHARE, UNTRAINED_SECONDS = 1.5, 60.0
"""The time of one seed's floors and ceiling together, in reruns, and its limit where a rerun is long."""


class Budget:
    def __init__(self, search: Search, experiment: Experiment, began: float):
        self.search, self.experiment, self.began = search, experiment, began
        self.seconds = 60 * (search.settings.budget.minutes or math.inf)
        self.is_set = math.isfinite(self.seconds)
        file = experiment.folder / FILE
        self.spent_before = storage.read_record(file)["seconds"] if file.exists() else 0.0
        self.is_spent = self.spent_before >= self.seconds
        self.trials_began: dict[int, float] = {}
        self.overheads: list[float] = []

    @property
    def spent(self) -> float:
        return self.spent_before + time.monotonic() - self.began

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def describe_progress(self) -> dict[str, float] | None:
        """Return what `fbcc status` shows of the budget."""
        return {"seconds": self.seconds, "left": self.left, "at": time.time()} if self.is_set else None

    def save(self) -> None:
        storage.write_record(self.experiment.folder / FILE, {"seconds": self.spent})

    def use_up(self) -> None:
        """Mark the budget as spent once it has ended a search, so that the same command gives the same result."""
        storage.write_record(self.experiment.folder / FILE, {"seconds": max(self.spent_before, self.seconds)})

    def begin(self, trial: Trial) -> None:
        self.trials_began[trial.number] = time.monotonic()

    def end(self, trial: Trial) -> None:
        if trial.state == "complete":
            self.overheads.append(time.monotonic() - self.trials_began[trial.number] - (trial.seconds or 0))
        self.save()

    def has_room_after(self, trials: list[Trial]) -> bool:
        """Return whether one more trial fits, and then the selection's first round. The base preset always runs."""
        if not (self.is_set and trials):
            return True
        select, kept = self.search.settings.select, SELECTION_SHARE * self.seconds
        if not (complete := rank_trials(trials, self.search.objectives)):
            return self.left > kept + CLOSING_SECONDS
        candidates = [trials[0], *(complete * select.top)[: select.top]]
        first_round = self._estimate_round(candidates * select.seeds)
        return self.left > fmean(map(self._estimate_seconds, complete)) + min(first_round, kept) + CLOSING_SECONDS

    def can_afford(self, reruns: list[Trial]) -> bool:
        """Return whether these reruns fit. They list a trial once for each seed."""
        if not (self.is_set and reruns):
            return True
        return self.left > self._estimate_round(reruns) + CLOSING_SECONDS

    def _estimate_round(self, reruns: list[Trial]) -> float:
        """Estimate these reruns, with the runs of the floor and the ceiling that each of their seeds will need."""
        seconds = sum(map(self._estimate_seconds, reruns))
        if self.search.settings.select.floor:
            seeds = max(Counter(trial.number for trial in reruns).values())
            seconds += seeds * min(UNTRAINED_SECONDS, UNTRAINED_SHARE * seconds / len(reruns))
        return seconds / self.experiment.runner.executor.count_slots()

    def _estimate_seconds(self, trial: Trial) -> float:
        """Estimate one run. The least overhead counts, because a process's first run also pays for its imports."""
        return (trial.seconds or 0) + max(MIN_OVERHEAD_SECONDS, min(self.overheads, default=0))
