"""A search's time. It adds up over all the commands that work on the search, and keeps room for the selection."""

import math
import time
from statistics import fmean

from fbcc import storage
from fbcc.experiments.experiment import Group

from .spec import Search
from .trials import Trial, ranked

FILE = "budget.json"
SELECTION_SHARE = 0.4
"""The most of a budget that is kept from the trials. If the first round needs more, it gets fewer seeds."""
CLOSING = 15.0
"""Seconds to start the selection's workers, and to write the report and register the winner."""
LEAST_OVERHEAD = 0.5


class Budget:
    def __init__(self, search: Search, group: Group, began: float):
        self.search, self.group, self.began = search, group, began
        self.seconds = 60 * (search.settings.budget.minutes or math.inf)
        self.is_set = math.isfinite(self.seconds)
        file = group.folder / FILE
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

    def progress(self) -> dict[str, float] | None:
        """For `fbcc status`."""
        return {"seconds": self.seconds, "left": self.left, "at": time.time()} if self.is_set else None

    def save(self) -> None:
        storage.write_record(self.group.folder / FILE, {"seconds": self.spent})

    def use_up(self) -> None:
        """For a search that its budget has ended, so that the same command again gives the same result."""
        storage.write_record(self.group.folder / FILE, {"seconds": max(self.spent_before, self.seconds)})

    def begin(self, trial: Trial) -> None:
        self.trials_began[trial.number] = time.monotonic()

    def end(self, trial: Trial) -> None:
        if trial.state == "complete":
            self.overheads.append(time.monotonic() - self.trials_began[trial.number] - (trial.seconds or 0))
        self.save()

    def has_room_after(self, trials: list[Trial]) -> bool:
        """For one more trial, and then the first round of the selection. The base preset always runs."""
        if not (self.is_set and trials):
            return True
        select, kept = self.search.settings.select, SELECTION_SHARE * self.seconds
        if not (complete := ranked(trials, self.search.objectives)):
            return self.left > kept + CLOSING
        candidates = [trials[0], *(complete * select.top)[: select.top]]
        first_round = select.seeds * sum(map(self._cost, candidates)) / self.group.at_once()
        return self.left > fmean(map(self._cost, complete)) + min(first_round, kept) + CLOSING

    def affords(self, reruns: list[Trial]) -> bool:
        """`reruns` has a trial once for each seed."""
        if not (self.is_set and reruns):
            return True
        return self.left > sum(map(self._cost, reruns)) / self.group.at_once() + CLOSING

    def _cost(self, trial: Trial) -> float:
        """Of one run. The least overhead counts, because a process's first run also pays for its imports."""
        return (trial.seconds or 0) + max(LEAST_OVERHEAD, min(self.overheads, default=0))
