"""Choosing a winner. The top trial of a search is partly just lucky, so the choice is made on fresh seeds.

Seeds are spent in rounds. After each, the candidates that are clearly behind the leader drop out, and it ends as soon
as the leader is known to differ from the base preset.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from fbcc.basics.errors import RunFailed
from fbcc.basics.wording import so_many
from fbcc.evaluation import results
from fbcc.evaluation.results import shown, sign
from fbcc.evaluation.statistics import Difference, compare
from fbcc.experiments.experiment import Group, Seeds
from fbcc.runs import progress_file
from fbcc.runs.run import Result, Run
from fbcc.runs.workspace import status

from .budget import Budget
from .looks import NO_LOOKS, Looks
from .settings import SelectSettings
from .spec import Search
from .trials import Trial, ranked

log = logging.getLogger(__name__)

FEWEST_SEEDS = 2


@dataclass(frozen=True)
class Candidate(Seeds):
    trial: Trial

    def eligible(self, seeds: int) -> bool:
        """Not if it dropped out, failed on a seed, or is a base preset that broke a limit."""
        return self.trial.state == "complete" and len(self.finished) == seeds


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
    looks: Looks

    @property
    def settled(self) -> bool:
        return self.against_base is not None and self.against_base.clear

    @property
    def sentence(self) -> str:
        """The whole outcome, for a reader."""
        metric, difference = self.reported_on, self.against_base
        own, base = (candidate.estimate(metric) for candidate in (self.winner, self.candidates[0]))
        unit = "%" if results.is_score(metric) else ""
        score = f"{metric.removeprefix('reserved/')} {shown(own and own.mean, metric)}{unit}"
        images = " and on images kept out of the search" if metric != self.chosen_on else ""
        where = f"over {so_many(len(self.winner.finished), 'fresh seed')}{images}"
        if len(self.candidates) == 1:
            return f"No trial finished with another model than the base preset's, which scores {score} {where}."
        if difference is None:
            return f"No trial beat the base preset, which scores {score} {where}."
        if difference.estimate is None or difference.p is None:
            return f"Trial {self.winner.trial.number} scores {score} {where}: {self.verdict}."
        gain = f"{shown(difference.estimate.mean, metric, '+')} ± {shown(difference.estimate.margin, metric)}"
        more = f"; about {difference.seeds_needed} seeds would settle it" if difference.seeds_needed else ""
        return (
            f"Trial {self.winner.trial.number} is {self.verdict}: "
            f"{score} against {shown(base and base.mean, metric)}{unit}, "
            f"a difference of {gain} {where} (corrected p = {difference.p:.2g}){more}."
        )

    @property
    def verdict(self) -> str:
        if self.against_base is None:
            return "the base preset won"
        if self.settled:
            return f"{results.judged(self.against_base.verdict, self.chosen_on)} than the base preset"
        if self.against_base.is_nil:
            return "the same as the base preset"
        if self.against_base.verdict == "too few seeds":
            return "too few seeds to compare with the base preset"
        return "not distinguishable from the base preset"


def select(search: Search, trials: list[Trial], group: Group, budget: Budget, earlier: Looks) -> Selection:
    def runs_of(some: list[Trial], seeds: int) -> list[tuple[Trial, Run]]:
        fresh = range(search.base.seed + 1, search.base.seed + 1 + seeds)
        return [(trial, search.run_of(trial, group, seed)) for seed in fresh for trial in some]

    def to_come(some: list[Trial], seeds: int) -> list[Trial]:
        return [trial for trial, run in runs_of(some, seeds) if not run.finished]

    def rerun(some: list[Trial], seeds: int) -> dict[int, Seeds]:
        log.info("Rerunning %s up to fresh seed %d", ", ".join(trial.name for trial in some), seeds)
        coming = len(to_come(some, seeds))
        progress_file.write(group.folder, total=round(status.done_in(group.folder)) + coming)
        by_trial = group.run_all([(trial.number, run) for trial, run in runs_of(some, seeds)])
        if coming:
            budget.save()
        return by_trial

    def may_rerun(some: list[Trial], seeds: int) -> bool:
        return seeds <= search.script.seeds if search.script else budget.affords(to_come(some, seeds))

    finalists = finalists_of(search, trials, lambda trial: search.run_of(trial, group).result())
    return in_rounds(finalists, rerun, search.objectives[0], search.settings.select, may_rerun, earlier)


def in_rounds(
    finalists: list[Trial],
    rerun: Callable[[list[Trial], int], dict[int, Seeds]],
    objective: str,
    settings: SelectSettings,
    may_rerun: Callable[[list[Trial], int], bool] = lambda trials, seeds: True,
    earlier: Looks = NO_LOOKS,
) -> Selection:
    """`rerun` gives some trials' runs on so many fresh seeds, by trial number."""
    rounds = [settings.seeds * turn for turn in range(1, settings.rounds + 1)] if settings.seeds > 1 else [1]
    while rounds[0] > FEWEST_SEEDS and not may_rerun(finalists, rounds[0]):
        rounds = [rounds[0] - 1]
    looks = earlier.and_one_at([trial.name for trial in finalists[1:]], rounds)
    running, runs = finalists, dict[int, Seeds]()
    for seeds in rounds:
        if runs and not may_rerun(running, seeds):
            break
        runs |= rerun(running, seeds)
        candidates = [Candidate(runs[trial.number].finished, runs[trial.number].failed, trial) for trial in finalists]
        selection = choose(candidates, objective, seeds, looks)
        base, *rivals = candidates
        close = [rival.trial for rival in rivals if rival.eligible(seeds) and not _behind(rival, selection)]
        if selection.settled or not close or base.failed:
            break
        running = [base.trial, *close]
    return selection


def _behind(candidate: Candidate, selection: Selection) -> bool:
    """Uncorrected, because dropping a candidate claims nothing about it."""
    metric = selection.chosen_on
    pair = candidate.values(metric), selection.winner.values(metric)
    (difference,) = compare([pair], kinds=[candidate.comparison_with(selection.winner, metric)])
    return difference.clear


def finalists_of(search: Search, trials: list[Trial], result_of: Callable[[Trial], Result]) -> list[Trial]:
    """The base preset, then the best trials that made another model than it and than each other."""

    def are_same(trial: Trial, other: Trial) -> bool:
        if trial.chosen == other.chosen:
            return True
        return trial.values == other.values and results.are_identical(result_of(trial), result_of(other))

    best = ranked(list(filter(search.is_inside, trials)), search.objectives)
    if not best:
        raise RunFailed(f"no trial finished. {trials[0].name} ended as {trials[0].state}: {trials[0].reason}")
    distinct = [trials[0]]
    for trial in best:
        if not any(are_same(trial, other) for other in distinct):
            distinct.append(trial)
    return distinct[: 1 + search.settings.select.top]


def choose(candidates: list[Candidate], objective: str, seeds: int, looks: Looks = NO_LOOKS) -> Selection:
    eligible = [candidate for candidate in candidates if candidate.eligible(seeds)]
    if not eligible:
        reason = next((reason for candidate in candidates for reason in candidate.failed.values()), "")
        raise RunFailed(f"every candidate failed on a fresh seed. {reason}")
    winner = max(eligible, key=lambda candidate: sign(objective) * sum(candidate.values(objective).values()))
    values = winner.values(objective)
    model = winner.finished[max(values, key=lambda seed: sign(objective) * values[seed])]

    reported = f"reserved/{objective}" if f"reserved/{objective}" in results.metrics(model) else objective
    base, *rivals = candidates
    # Every rival was a chance to beat the base, so the correction counts them all, with those of earlier looks.
    pairs = [(rival.values(reported), base.values(reported)) for rival in rivals]
    kinds = [rival.comparison_with(base, reported) for rival in rivals]
    differences = compare(pairs, looks.seeds, kinds, earlier=len(looks.rivals - {rival.trial.name for rival in rivals}))
    against_base = None if winner is base else differences[rivals.index(winner)]
    return Selection(candidates, winner, model, objective, reported, against_base, looks)
