"""The results of one config over several seeds."""

from dataclasses import dataclass

from fbcc.evaluation import results
from fbcc.evaluation.statistics import Comparison, Estimate, estimate_mean
from fbcc.runs.run import Result

BESIDE = ("heads", "experts")


@dataclass(frozen=True)
class SeedResults:
    finished: dict[int, Result]
    failed: dict[int, str]
    """The reason of each seed that failed."""

    def get_values(self, metric: str) -> dict[int, float]:
        by_seed = {seed: results.flatten_metrics(result) for seed, result in self.finished.items()}
        return {seed: metrics[metric] for seed, metrics in by_seed.items() if metric in metrics}

    def estimate(self, metric: str) -> Estimate | None:
        values = self.get_values(metric)
        return estimate_mean(list(values.values())) if values else None

    def is_identical_to(self, other: "SeedResults") -> bool:
        """Return whether both gave the same model on every seed that both finished, and on at least one."""
        both = self.finished.keys() & other.finished.keys()
        return bool(both) and all(results.are_identical(self.finished[seed], other.finished[seed]) for seed in both)

    def choose_comparison(self, other: "SeedResults", metric: str) -> Comparison:
        if self.is_identical_to(other):
            return "same computation"
        return "count" if results.is_count(metric) else "test"

    def estimate_beside(self, metric: str) -> dict[str, Estimate]:
        """Estimate the same metric for each assigner that was scored beside the model's own."""
        estimates = {name: self.estimate(f"{name}/{metric}") for name in BESIDE}
        return {name: value for name, value in estimates.items() if value}
