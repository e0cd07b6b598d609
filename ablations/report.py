"""A study's figures, worked out from its per-seed results."""

from dataclasses import dataclass

from ablations.spec import Study, Variant
from fbcc.evaluation.statistics import Difference, Estimate, compare, estimate
from fbcc.runs import Result
from fbcc.training import results

COSTS = ["parameters/total", "stored/images", "stored/bytes", "seconds"]


@dataclass(frozen=True)
class Outcome:
    variant: Variant
    finished: dict[int, Result]
    failed: dict[int, str]
    """Both by seed."""

    def values(self, metric: str) -> dict[int, float]:
        by_seed = {seed: results.metrics(result) for seed, result in self.finished.items()}
        return {seed: metrics[metric] for seed, metrics in by_seed.items() if metric in metrics}

    def estimate(self, metric: str) -> Estimate | None:
        values = self.values(metric)
        return estimate(list(values.values())) if values else None


@dataclass(frozen=True)
class Report:
    study: Study
    outcomes: list[Outcome]
    """The reference first."""
    differences: dict[tuple[str, str], Difference]
    """From the reference, by variant name and metric."""

    def published(self, outcome: Outcome, metric: str) -> float | None:
        return self.study.published.get(outcome.variant.name, {}).get(metric)

    def verdict(self, outcome: Outcome, metric: str) -> str:
        if not outcome.finished:
            return "failed"
        if not outcome.values(metric):
            return "not measured"
        difference = self.differences.get((outcome.variant.name, metric))
        if difference is None:
            return "reference"
        if difference.verdict in ("higher", "lower"):
            return "better" if (difference.verdict == "higher") == (results.sign(metric) > 0) else "worse"
        return difference.verdict


def make(study: Study, outcomes: list[Outcome]) -> Report:
    """Every comparison in the report is one family, so its chance of holding any false verdict is 5%."""
    reference, *rivals = outcomes
    pairs = {
        (rival.variant.name, metric): (rival.values(metric), reference.values(metric))
        for rival in rivals
        for metric in study.metrics
    }
    return Report(study, outcomes, dict(zip(pairs, compare(list(pairs.values())), strict=True)))
