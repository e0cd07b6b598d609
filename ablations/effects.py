"""Main effects: what changing one factor of a grid does, on average over the others."""

from typing import NamedTuple

from fbcc.evaluation.statistics import combine
from fbcc.evaluation.verdicts import Comparison, Difference, compare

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
    """Return the main effects, or none unless several factors vary. Those of all columns are one family for Holm."""
    factors, reference = find_varied_factors(report), report.outcomes[0].variant.levels
    has_own_grids = any(variant.point.keys() - variant.levels.keys() for variant in report.study.variants)
    if len(factors) < 2 or has_own_grids:
        return []
    contrasts = [(factor, level) for factor in factors for level in factors[factor] if level != reference[factor]]
    matches = [_match_outcomes(report, factor, level, reference[factor]) for factor, level in contrasts]
    comparisons = [
        _average([first.pair_with(second, metric, report.study.margin) for first, second in pairs]) for pairs in matches
    ]
    differences = compare(comparisons, report.chances._replace(others=(report.columns - 1) * len(comparisons)))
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


def _average(cells: list[Comparison]) -> Comparison:
    """Compare each seed's means over the cells that finished at both levels, so that a failure tilts neither."""
    at_level, at_reference = {}, {}
    for seed in sorted({seed for cell in cells for seed in cell.rival}):
        if both := [cell for cell in cells if seed in cell.rival and seed in cell.reference]:
            weights = [1 / len(both)] * len(both)
            at_level[seed] = combine([cell.rival[seed] for cell in both], weights)
            at_reference[seed] = combine([cell.reference[seed] for cell in both], weights)
    kind = min((cell.kind for cell in cells), key=lambda kind: kind == "same computation")
    return Comparison(at_level, at_reference, kind, cells[0].margin)
