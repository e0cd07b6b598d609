"""A search's trials, one small file each.

These files are the search's memory. Optuna's study, with its pruner's comparisons, is rebuilt from them, because Tune's
own snapshots lag behind and repeat finished trials after a kill.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from fbcc import storage
from fbcc.config.keys import Flat
from fbcc.evaluation.results import metric_sign

State = Literal["running", "complete", "pruned", "failed", "rejected"]


@dataclass
class Trial:
    number: int
    """The trial's place in the search. Trial 0 is the base preset."""
    chosen: Flat
    state: State = "running"
    values: dict[str, float] = field(default_factory=dict)
    """The objectives. Only a complete trial has them."""
    early: list[tuple[int, float]] = field(default_factory=list)
    """The first objective after each task at which ASHA compared it."""
    reason: str | None = None
    run_id: str | None = None
    seconds: float | None = None
    """The time that it spent training and scoring, once it has ended."""

    @property
    def name(self) -> str:
        return f"trial-{self.number:03d}"

    def save(self, folder: Path) -> None:
        storage.write_record(folder / "trials" / f"{self.name}.json", asdict(self))


def load(folder: Path) -> list[Trial]:
    trials = [Trial(**storage.read_record(path)) for path in (folder / "trials").glob("trial-*.json")]
    return sorted(trials, key=lambda trial: trial.number)


def rank_trials(trials: list[Trial], objectives: list[str]) -> list[Trial]:
    """Sort the complete trials: the Pareto front and then the rest, each by the objectives in order."""
    front = {trial.number for trial in find_pareto_front(trials, objectives)}
    complete = [trial for trial in trials if trial.state == "complete"]
    return sorted(complete, key=lambda trial: (trial.number in front, _sign_values(trial, objectives)), reverse=True)


def find_pareto_front(trials: list[Trial], objectives: list[str]) -> list[Trial]:
    """Return the complete trials that no other beats on one objective without losing on another."""
    complete = [(trial, _sign_values(trial, objectives)) for trial in trials if trial.state == "complete"]

    def is_beaten(gains: list[float]) -> bool:
        return any(other != gains and all(map(float.__ge__, other, gains)) for _, other in complete)

    return [trial for trial, gains in complete if not is_beaten(gains)]


def _sign_values(trial: Trial, objectives: list[str]) -> list[float]:
    return [float(metric_sign(objective) * trial.values[objective]) for objective in objectives]
