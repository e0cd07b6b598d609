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


def varied(report: Report) -> dict[str, list[str]]:
    return {factor: levels for factor, levels in report.study.factors.items() if len(levels) > 1}


def main_effects(report: Report, metric: str) -> list[Effect]:
    """Empty unless several factors vary. They are a family of their own for Holm's correction."""
    factors, own = varied(report), report.outcomes[0].variant.levels
    if len(factors) < 2:
        return []
    contrasts = [(factor, level) for factor, levels in factors.items() for level in levels if level != own[factor]]
    twins = [_twins(report, factor, level, own[factor]) for factor, level in contrasts]
    pairs = [_paired(cells, metric, report.study.seeds) for cells in twins]
    differences = compare(pairs, kinds=[_comparison(cells, metric) for cells in twins])
    return [
        Effect(factor, level, own[factor], difference)
        for (factor, level), difference in zip(contrasts, differences, strict=True)
    ]


Twins = list[tuple[Outcome, Outcome]]
"""The pairs of cells that differ only in one factor's level."""


def _twins(report: Report, factor: str, level: str, reference: str) -> Twins:
    cells = {tuple(outcome.variant.levels.items()): outcome for outcome in report.outcomes}
    return [
        (outcome, cells[tuple((outcome.variant.levels | {factor: reference}).items())])
        for outcome in report.outcomes
        if outcome.variant.levels[factor] == level
    ]


def _comparison(twins: Twins, metric: str) -> Comparison:
    kinds = {first.choose_comparison(second, metric) for first, second in twins}
    return min(kinds, key=lambda kind: kind == "same computation")


def _paired(twins: Twins, metric: str, seeds: list[int]) -> tuple[dict[int, float], dict[int, float]]:
    """Each seed's mean at both levels, over the cells that finished at both, so that a failure tilts neither."""
    values = [(first.get_values(metric), second.get_values(metric)) for first, second in twins]
    ours, theirs = {}, {}
    for seed in seeds:
        if both := [(first[seed], second[seed]) for first, second in values if seed in first and seed in second]:
            ours[seed], theirs[seed] = map(fmean, zip(*both, strict=True))
    return ours, theirs
