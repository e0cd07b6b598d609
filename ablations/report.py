"""A study's figures, worked out from its per-seed results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fbcc.evaluation import results
from fbcc.evaluation.statistics import Difference, compare
from fbcc.experiments.experiment import Seeds
from fbcc.runs.run import Result

from .folders import EarlierRuns
from .spec import Study, Variant

COSTS = ["parameters/total", "stored/images", "stored/bytes", "seconds"]


@dataclass(frozen=True)
class Outcome(Seeds):
    variant: Variant

    def is_identical_to(self, other: Seeds) -> bool:
        """Its settings may say so where its results cannot, as on a GPU, whose sums differ from run to run."""
        by_settings = isinstance(other, Outcome) and self.variant.computation == other.variant.computation
        return by_settings or super().is_identical_to(other)


@dataclass(frozen=True)
class Report:
    study: Study
    outcomes: list[Outcome]
    """The reference first."""
    differences: dict[tuple[str, str], Difference]
    """From the reference, by variant name and metric."""
    earlier: list[EarlierRuns] = field(default_factory=list)
    """They are listed, and compared with nothing."""
    searches: dict[str, Result] = field(default_factory=dict)
    """The result of each of the study's searches."""

    @property
    def earlier_winners(self) -> int:
        return _winners_in(self.earlier)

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
        return results.judged(difference.verdict, metric)


def make(
    study: Study,
    outcomes: list[Outcome],
    earlier: Sequence[EarlierRuns] = (),
    searches: Mapping[str, Result] = {},
) -> Report:
    """Every comparison in the report is one family, so its chance of holding any false verdict is 5%.

    Each time that a search grew and found another winner, all of them may have been made once more.
    """
    reference, *rivals = outcomes
    pairs = {
        (rival.variant.name, metric): (rival.values(metric), reference.values(metric))
        for rival in rivals
        for metric in study.metrics
    }
    kinds = [rival.comparison_with(reference, metric) for rival in rivals for metric in study.metrics]
    differences = compare(list(pairs.values()), kinds=kinds, earlier=_winners_in(earlier) * len(pairs))
    return Report(study, outcomes, dict(zip(pairs, differences, strict=True)), list(earlier), dict(searches))


def _winners_in(earlier: Sequence[EarlierRuns]) -> int:
    return sum(runs.was_winner for runs in earlier)
