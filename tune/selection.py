"""Choosing a winner. The top trial of a search is partly just lucky, so the choice is made on fresh seeds."""

import logging
from dataclasses import dataclass

from fbcc.basics.errors import RunFailed
from fbcc.evaluation.statistics import Difference, compare
from fbcc.runs.group import Group, Seeds
from fbcc.runs.run import Result
from fbcc.training import results
from fbcc.training.results import sign

from .spec import Search
from .trials import Trial, ranked

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate(Seeds):
    trial: Trial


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


def select(search: Search, trials: list[Trial], group: Group) -> Selection:
    finalists = finalists_of(search, trials)
    seeds = range(search.base.seed + 1, search.base.seed + 1 + search.settings.select.seeds)
    log.info("Rerunning the base preset and the top %d on %d fresh seed(s)", len(finalists) - 1, len(seeds))
    reruns = group.run_all([(each.number, search.run_of(each, group, seed)) for each in finalists for seed in seeds])
    candidates = [Candidate(reruns[each.number].finished, reruns[each.number].failed, each) for each in finalists]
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
    eligible = [each for each in candidates if each.trial.state == "complete" and len(each.finished) == seeds]
    if not eligible:
        reason = next((reason for each in candidates for reason in each.failed.values()), "")
        raise RunFailed(f"every candidate failed on a fresh seed. {reason}")
    winner = max(eligible, key=lambda each: sign(objective) * sum(each.values(objective).values()))
    values = winner.values(objective)
    model = winner.finished[max(values, key=lambda seed: sign(objective) * values[seed])]

    reported = f"reserved/{objective}" if f"reserved/{objective}" in results.metrics(model) else objective
    base, *rivals = candidates
    # Every rival was a chance to beat the base, so the correction counts them all.
    differences = compare([(rival.values(reported), base.values(reported)) for rival in rivals])
    against_base = next((found for rival, found in zip(rivals, differences, strict=True) if rival is winner), None)
    return Selection(candidates, winner, model, objective, reported, against_base)
