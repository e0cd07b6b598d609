"""A study's figures on one data set, worked out from its per-seed results."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import comb

from fbcc.evaluation import results
from fbcc.evaluation.verdicts import Chances, Difference, compare
from fbcc.experiments.ledger import Evidence
from fbcc.experiments.looks import NO_LOOKS, Looks
from fbcc.experiments.seed_results import SeedResults
from fbcc.runs.run import Result

from .folders import EarlierRuns
from .spec import Study, Variant

COSTS = ["parameters/total", "parameters/learned", "stored/images", "stored/bytes", "seconds"]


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
    looks: Looks
    """Every look that the study has taken, with this one."""
    chances: Chances
    columns: int = 1
    """The number of data sets in the whole study."""
    searches: Mapping[str, Result] = field(default_factory=dict)
    """The result of the search behind each entry that is one."""
    evidence: Evidence | None = None

    def find_outcome(self, name: str) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.variant.name == name), None)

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

    def find_best(self, among: Collection[str] | None = None) -> tuple[Outcome, list[Outcome]] | None:
        """Return the variant with the best mean of the first metric, and those that cannot be told from it.

        The best is known only afterwards, so the comparisons are corrected for every pair that could have been made.
        They count only if some variant differs from the reference. So they are no second chance for equal variants.
        """
        metric, reference = self.study.metrics[0], self.outcomes[0]
        means = {
            index: estimate.mean
            for index, outcome in enumerate(self.outcomes)
            if (estimate := outcome.estimate(metric)) and (among is None or outcome.variant.name in among)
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

    def list_standings(self, among: Collection[str] | None = None) -> dict[str, str]:
        """Return "best" or "tied" for each variant that `find_best` names."""
        if not (found := self.find_best(among)):
            return {}
        return {found[0].variant.name: "best"} | {outcome.variant.name: "tied" for outcome in found[1]}


def name_forgetting(metric: str) -> str:
    return f"{metric.rpartition('/')[0]}/forgetting"


def record_look(
    columns: Sequence[Study], looks: Looks, earlier: Sequence[EarlierRuns] = (), folders: Mapping[str, str] = {}
) -> Looks:
    """Add the comparisons of all the columns to the study's earlier `looks`, so that all are one family."""
    first = columns[0]
    if not looks.candidates:  # A study of an earlier release recorded none, but its runs show who has left.
        reference = folders.get(first.variants[0].full_name, "")
        gone = [runs.folder for runs in earlier if runs.has_left]
        left = [_name_pair(folder, reference, metric) for folder in gone for metric in first.metrics]
        looks |= Looks([left] if left else [], [])
    for study in columns:
        if len(study.seeds) > 1:
            looks = looks.with_look(_name_comparisons(study, folders), len(study.seeds))
    return looks


def compare_variants(
    study: Study, outcomes: list[Outcome], looks: Looks = NO_LOOKS, folders: Mapping[str, str] = {}
) -> Report:
    """Compare each variant with the reference, in one family with all else that the `looks` hold."""
    reference, *rivals = outcomes
    comparisons = {
        (rival.variant.name, metric): rival.pair_with(reference, metric, study.margin)
        for rival in rivals
        for metric in study.metrics
    }
    chances = looks.count_chances(_name_comparisons(study, folders))
    differences = dict(zip(comparisons, compare(list(comparisons.values()), chances), strict=True))
    return Report(study, outcomes, differences, looks, chances)


def _name_comparisons(study: Study, folders: Mapping[str, str]) -> list[str]:
    """Name each comparison after its variants' `folders`, which they keep when they are renamed."""
    reference, *rivals = (folders.get(variant.full_name, variant.full_name) for variant in study.variants)
    return [_name_pair(rival, reference, metric) for rival in rivals for metric in study.metrics]


def _name_pair(first: str, second: str, metric: str) -> str:
    return " ".join([metric, *sorted([first, second])])
