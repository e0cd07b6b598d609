"""A study's figures, worked out from its per-seed results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import comb

from fbcc.evaluation import results
from fbcc.evaluation.verdicts import Chances, Difference, compare
from fbcc.experiments.ledger import Evidence
from fbcc.experiments.looks import NO_LOOKS, Looks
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
    looks: Looks
    """Every look that the study has taken, with this one."""
    chances: Chances
    searches: Mapping[str, Result]
    """The result of each of the study's searches."""
    evidence: Evidence | None = None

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

    def find_best(self) -> tuple[Outcome, list[Outcome]] | None:
        """Return the variant with the best mean of the first metric, and those that cannot be told from it.

        The best is known only afterwards, so the comparisons are corrected for every pair that could have been made.
        They count only if some variant differs from the reference. So they are no second chance for equal variants.
        """
        metric, reference = self.study.metrics[0], self.outcomes[0]
        means = {
            index: estimate.mean
            for index, outcome in enumerate(self.outcomes)
            if (estimate := outcome.estimate(metric))
        }
        if not means:
            return None
        best = self.outcomes[max(means, key=lambda index: results.metric_sign(metric) * means[index])]
        others = [self.outcomes[index] for index in means if self.outcomes[index] is not best]
        if not any(difference.is_significant for difference in self.differences.values()):
            return best, others
        if best is reference:
            differences = {other.variant.name: self.differences[other.variant.name, metric] for other in others}
        else:
            rivals = [other for other in others if other is not reference]
            family = self.chances.others + len(self.differences) + comb(len(self.outcomes) - 1, 2)
            pairs = [best.pair_with(rival, metric, self.study.margin) for rival in rivals]
            tested = compare(pairs, self.chances._replace(others=family - len(pairs)))
            differences = {rival.variant.name: difference for rival, difference in zip(rivals, tested, strict=True)}
            differences[reference.variant.name] = self.differences[best.variant.name, metric]
        return best, [other for other in others if not differences[other.variant.name].is_significant]


def compare_variants(
    study: Study,
    outcomes: list[Outcome],
    earlier: Sequence[EarlierRuns] = (),
    searches: Mapping[str, Result] = {},
    looks: Looks = NO_LOOKS,
    folders: Mapping[str, str] = {},
) -> Report:
    """Compare each variant with the reference, in one family with all that the study's earlier `looks` compared.

    A variant keeps its folder when it is renamed, so `folders` identify the variants across looks.
    """
    reference, *rivals = outcomes
    comparisons = {
        (rival.variant.name, metric): rival.pair_with(reference, metric, study.margin)
        for rival in rivals
        for metric in study.metrics
    }

    def name_comparison(variant: str, metric: str) -> str:
        sides = sorted(folders.get(name, name) for name in (variant, reference.variant.name))
        return " ".join([metric, *sides])

    names = [name_comparison(*key) for key in comparisons]
    if not looks.candidates:  # A study of an earlier release recorded none, but its runs show who has left.
        left = [name_comparison(runs.folder, metric) for runs in earlier for metric in study.metrics if runs.has_left]
        looks |= Looks([left] if left else [], [])
    if len(study.seeds) > 1:
        looks = looks.with_look(names, len(study.seeds))
    chances = looks.count_chances(names)
    differences = dict(zip(comparisons, compare(list(comparisons.values()), chances), strict=True))
    return Report(study, outcomes, differences, earlier, looks, chances, searches)
