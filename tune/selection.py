"""Choosing a winner. The top trial of a search is partly just lucky, so the choice is made on fresh seeds."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from fbcc.errors import RunFailed
from fbcc.evaluation.statistics import Difference, Estimate, compare, estimate
from fbcc.runs import Result
from fbcc.training import results
from fbcc.training.results import sign
from tune.spec import Search
from tune.trials import Trial, ranked

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    trial: Trial
    reruns: dict[int, Result]
    """By seed. A seed that failed is absent."""

    def values(self, metric: str) -> dict[int, float]:
        return {seed: results.metrics(result)[metric] for seed, result in self.reruns.items()}

    def estimate(self, metric: str) -> Estimate | None:
        return estimate(list(self.values(metric).values())) if self.reruns else None


@dataclass(frozen=True)
class Selection:
    candidates: list[Candidate]
    """The base preset first."""
    winner: Candidate
    model: Result
    """The winner's best rerun."""
    chosen_on: str
    reported_on: str
    """The same metric on the reserved images, if there are any."""
    against_base: Difference | None
    """None if the base preset won."""

    @property
    def verdict(self) -> str:
        if self.against_base is None:
            return "the base preset won"
        better = "higher" if sign(self.chosen_on) > 0 else "lower"
        if self.against_base.verdict in ("higher", "lower"):
            return f"{'better' if self.against_base.verdict == better else 'worse'} than the base preset"
        if self.against_base.verdict == "too few seeds":
            return "too few seeds to compare with the base preset"
        return "not distinguishable from the base preset"


def select(
    search: Search, trials: list[Trial], rerun: Callable[[list[tuple[Trial, int]]], list[Result | str]]
) -> Selection:
    finalists = finalists_of(search, trials)
    seeds = range(search.base.seed + 1, search.base.seed + 1 + search.settings.select.seeds)
    log.info("Rerunning the base preset and the top %d on %d fresh seed(s)", len(finalists) - 1, len(seeds))
    outcomes = iter(rerun([(trial, seed) for trial in finalists for seed in seeds]))
    by_seed = [{seed: next(outcomes) for seed in seeds} for _ in finalists]
    candidates = [
        Candidate(trial, {seed: result for seed, result in reruns.items() if not isinstance(result, str)})
        for trial, reruns in zip(finalists, by_seed, strict=True)
    ]
    return choose(candidates, search.objectives[0], len(seeds))


def finalists_of(search: Search, trials: list[Trial]) -> list[Trial]:
    """The base preset, then the best trials that differ from it and from each other."""
    best = ranked(trials, search.objectives)
    if not best:
        raise RunFailed(f"no trial finished. {trials[0].name} was {trials[0].state}: {trials[0].reason}")
    distinct = [trials[0]]
    for trial in best:
        if all(trial.chosen != other.chosen for other in distinct):
            distinct.append(trial)
    return distinct[: 1 + search.settings.select.top]


def choose(candidates: list[Candidate], objective: str, seeds: int) -> Selection:
    # Failing on one seed, or a base preset that broke a limit, rules a candidate out however it scored.
    eligible = [each for each in candidates if each.trial.state == "complete" and len(each.reruns) == seeds]
    if not eligible:
        raise RunFailed("every candidate failed on a fresh seed")
    winner = max(eligible, key=lambda each: sign(objective) * sum(each.values(objective).values()))
    values = winner.values(objective)
    model = winner.reruns[max(values, key=lambda seed: sign(objective) * values[seed])]

    reported = f"reserved/{objective}" if f"reserved/{objective}" in results.metrics(model) else objective
    base, *rivals = candidates
    # Every rival was a chance to beat the base, so the correction counts them all.
    differences = compare([(rival.values(reported), base.values(reported)) for rival in rivals])
    against_base = next((found for rival, found in zip(rivals, differences, strict=True) if rival is winner), None)
    return Selection(candidates, winner, model, objective, reported, against_base)
