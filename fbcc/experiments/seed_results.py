"""The results of one config over several seeds."""

from dataclasses import dataclass, field

from fbcc.evaluation import results
from fbcc.evaluation.statistics import Estimate, Score, estimate_mean
from fbcc.evaluation.verdicts import Comparison, Kind
from fbcc.runs.run import Result

BESIDE = ("heads", "experts")


@dataclass(frozen=True)
class SeedResults:
    finished: dict[int, Result]
    failed: dict[int, str]
    """The reason of each seed that failed."""
    resampled: dict[str, dict[int, Score]] = field(default_factory=dict, kw_only=True)
    """The scores by seed of each metric that is compared, with what the sample of images does to them."""

    def get_values(self, metric: str) -> dict[int, float]:
        by_seed = {seed: results.flatten_metrics(result) for seed, result in self.finished.items()}
        return {seed: metrics[metric] for seed, metrics in by_seed.items() if metric in metrics}

    def get_scores(self, metric: str) -> dict[int, Score]:
        return self.resampled.get(metric) or {seed: Score(value) for seed, value in self.get_values(metric).items()}

    def covers_images(self, metric: str) -> bool:
        """Return whether the metric's interval covers the sample of images too."""
        return all(score.without_folds is not None for score in self.get_scores(metric).values())

    def estimate(self, metric: str) -> Estimate | None:
        scores = self.get_scores(metric)
        return estimate_mean(list(scores.values())) if scores else None

    def is_identical_to(self, other: "SeedResults") -> bool:
        """Return whether both gave the same model on every seed that both finished, and on at least one."""
        both = self.finished.keys() & other.finished.keys()
        return bool(both) and all(results.are_identical(self.finished[seed], other.finished[seed]) for seed in both)

    def pair_with(self, reference: "SeedResults", metric: str, margin: float) -> Comparison:
        """Return its comparison with the reference. Two scores within `margin` count as equal."""
        kind: Kind = "count" if results.is_count(metric) else "test"
        if self.is_identical_to(reference):
            kind = "same computation"
        scores = self.get_scores(metric), reference.get_scores(metric)
        return Comparison(*scores, kind, margin if results.is_score(metric) else None)

    def estimate_beside(self, metric: str) -> dict[str, Estimate]:
        """Estimate the same metric for each assigner that was scored beside the model's own."""
        estimates = {name: self.estimate(f"{name}/{metric}") for name in BESIDE}
        return {name: value for name, value in estimates.items() if value}
