"""Main effects: what changing one factor of a grid does, on average over the others."""

from statistics import fmean
from typing import NamedTuple

from fbcc.evaluation.statistics import Comparison, Difference, compare

from .report import Outcome, Report


class Effect(NamedTuple):
    factor: str
    level: str
    reference: str
    """The reference variant's level, which `level` is compared with."""
    difference: Difference


def find_varied_factors(report: Report) -> dict[str, list[str]]:
    return {factor: levels for factor, levels in report.study.factors.items() if len(levels) > 1}


def main_effects(report: Report, metric: str) -> list[Effect]:
    """Return the main effects, or none unless several factors vary. Holm's correction treats them as one family."""
    factors, reference = find_varied_factors(report), report.outcomes[0].variant.levels
    if len(factors) < 2:
        return []
    contrasts = [(factor, level) for factor in factors for level in factors[factor] if level != reference[factor]]
    matches = [_match_outcomes(report, factor, level, reference[factor]) for factor, level in contrasts]
    means = [_average_by_seed(pairs, metric, report.study.seeds) for pairs in matches]
    differences = compare(means, kinds=[_choose_comparison(pairs, metric) for pairs in matches])
    return [
        Effect(factor, level, reference[factor], difference)
        for (factor, level), difference in zip(contrasts, differences, strict=True)
    ]


MatchedPairs = list[tuple[Outcome, Outcome]]
"""The pairs of variants that differ only in one factor's level."""


def _match_outcomes(report: Report, factor: str, level: str, reference: str) -> MatchedPairs:
    by_levels = {tuple(outcome.variant.levels.items()): outcome for outcome in report.outcomes}
    return [
        (outcome, by_levels[tuple((outcome.variant.levels | {factor: reference}).items())])
        for outcome in report.outcomes
        if outcome.variant.levels[factor] == level
    ]


def _choose_comparison(pairs: MatchedPairs, metric: str) -> Comparison:
    kinds = {first.choose_comparison(second, metric) for first, second in pairs}
    return min(kinds, key=lambda kind: kind == "same computation")


def _average_by_seed(pairs: MatchedPairs, metric: str, seeds: list[int]) -> tuple[dict[int, float], dict[int, float]]:
    """Return each seed's mean at both levels, over the pairs that finished at both, so that a failure tilts neither."""
    values = [(first.get_values(metric), second.get_values(metric)) for first, second in pairs]
    at_level, at_reference = {}, {}
    for seed in seeds:
        if both := [(first[seed], second[seed]) for first, second in values if seed in first and seed in second]:
            at_level[seed], at_reference[seed] = map(fmean, zip(*both, strict=True))
    return at_level, at_reference
