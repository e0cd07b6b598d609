"""Main effects: what changing one factor of a grid does, on average over the others."""

from statistics import fmean
from typing import NamedTuple

from fbcc.evaluation.statistics import Difference, compare

from .report import Report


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
    pairs = [_paired(report, metric, factor, level, own[factor]) for factor, level in contrasts]
    return [
        Effect(factor, level, own[factor], difference)
        for (factor, level), difference in zip(contrasts, compare(pairs), strict=True)
    ]


def _paired(report: Report, metric: str, factor: str, *levels: str) -> tuple[dict[int, float], dict[int, float]]:
    """Each seed's mean at both levels, over the cells that finished at both, so that a failure tilts neither."""
    cells = {tuple(outcome.variant.levels.items()): outcome.values(metric) for outcome in report.outcomes}
    twins = [
        [cells[tuple((dict(cell) | {factor: level}).items())] for level in levels]
        for cell in cells
        if dict(cell)[factor] == levels[0]
    ]
    ours, theirs = {}, {}
    for seed in report.study.seeds:
        if both := [(first[seed], second[seed]) for first, second in twins if seed in first and seed in second]:
            ours[seed], theirs[seed] = map(fmean, zip(*both, strict=True))
    return ours, theirs
