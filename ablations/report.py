"""A study's figures, worked out from its per-seed results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fbcc.evaluation import results
from fbcc.evaluation.statistics import Difference, compare
from fbcc.experiments.seed_results import SeedResults
from fbcc.runs.run import Result

from .folders import EarlierRuns
from .spec import Study, Variant

COSTS = ["parameters/total", "stored/images", "stored/bytes", "seconds"]


@dataclass(frozen=True)
class Outcome(SeedResults):
    variant: Variant

    def is_identical_to(self, other: SeedResults) -> bool:
        """Compare the variants' keys too. They can tell where results cannot, as on a GPU, whose sums vary."""
        by_settings = isinstance(other, Outcome) and self.variant.computation == other.variant.computation
        return by_settings or super().is_identical_to(other)


@dataclass(frozen=True)
class Report:
    study: Study
    outcomes: list[Outcome]
    """Each variant's outcome, with the reference first."""
    differences: dict[tuple[str, str], Difference]
    """The differences from the reference, by variant name and metric."""
    earlier: Sequence[EarlierRuns]
    """The runs that the study no longer asks for. They are listed, and compared with nothing."""
    earlier_winners: int
    searches: Mapping[str, Result]
    """The result of each of the study's searches."""

    def get_published(self, outcome: Outcome, metric: str) -> float | None:
        return self.study.published.get(outcome.variant.name, {}).get(metric)

    def get_verdict(self, outcome: Outcome, metric: str) -> str:
        if not outcome.finished:
            return "failed"
        if not outcome.get_values(metric):
            return "not measured"
        difference = self.differences.get((outcome.variant.name, metric))
        if difference is None:
            return "reference"
        return results.to_better_or_worse(difference.verdict, metric)


def compare_variants(
    study: Study,
    outcomes: list[Outcome],
    earlier: Sequence[EarlierRuns] = (),
    searches: Mapping[str, Result] = {},
) -> Report:
    """Compare each variant with the reference. All comparisons are one family, with a 5% chance of any false verdict.

    Each time that a search grew and found another winner, all of them may have been made once more.
    """
    reference, *rivals = outcomes
    pairs = {
        (rival.variant.name, metric): (rival.get_values(metric), reference.get_values(metric))
        for rival in rivals
        for metric in study.metrics
    }
    kinds = [rival.choose_comparison(reference, metric) for rival in rivals for metric in study.metrics]
    earlier_winners = sum(runs.was_winner for runs in earlier)
    differences = compare(list(pairs.values()), kinds=kinds, earlier=earlier_winners * len(pairs))
    return Report(study, outcomes, dict(zip(pairs, differences, strict=True)), earlier, earlier_winners, searches)
