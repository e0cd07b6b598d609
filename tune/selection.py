"""Choosing a winner. The top trial of a search is partly just lucky, so the choice is made on fresh seeds.

Seeds are spent in rounds. After each, the candidates that are clearly behind the leader drop out, and it ends as soon
as the leader is known to differ from the base preset.
"""

from collections.abc import Callable
from dataclasses import dataclass

from fbcc.basics.errors import RunFailed
from fbcc.basics.wording import format_count
from fbcc.evaluation import results
from fbcc.evaluation.results import describe_margin, format_metric, metric_sign
from fbcc.evaluation.verdicts import Difference, compare
from fbcc.experiments.looks import NO_LOOKS, Looks
from fbcc.experiments.seed_results import SeedResults
from fbcc.runs.run import Result

from .settings import SelectSettings
from .spec import Search
from .trials import Trial, rank_trials

MIN_SEEDS = 2


@dataclass(frozen=True)
class Candidate(SeedResults):
    trial: Trial

    def is_eligible(self, seeds: int) -> bool:
        """Return whether the candidate can win. It cannot if it dropped out, failed on a seed, or broke a limit."""
        return self.trial.state == "complete" and len(self.finished) == seeds

    def find_best_run(self, objective: str) -> Result:
        values = self.get_values(objective)
        return self.finished[max(values, key=lambda seed: metric_sign(objective) * values[seed])]


@dataclass(frozen=True)
class Selection:
    candidates: list[Candidate]
    """The candidates, with the base preset first."""
    winner: Candidate
    model: Result
    """The winner's best rerun."""
    chosen_on: str
    reported_on: str
    """The metric `chosen_on`, on the reserved images if there are any."""
    against_base: Difference | None
    """The winner's difference from the base preset, or None if that won."""
    looks: Looks
    margin: float

    @property
    def is_settled(self) -> bool:
        return self.against_base is not None and self.against_base.is_significant

    def rules_out(self, candidate: Candidate) -> bool:
        """Test a candidate against the leader. The test is uncorrected, because dropping it claims nothing about it."""
        (difference,) = compare([candidate.pair_with(self.winner, self.chosen_on, self.margin)])
        return difference.is_significant

    @property
    def sentence(self) -> str:
        """The whole outcome, for a reader."""
        metric, difference = self.reported_on, self.against_base
        winner, base = (candidate.estimate(metric) for candidate in (self.winner, self.candidates[0]))
        unit = "%" if results.is_score(metric) else ""
        score = f"{metric.removeprefix('reserved/')} {format_metric(winner and winner.mean, metric)}{unit}"
        images = " and on images kept out of the search" if metric != self.chosen_on else ""
        if not images and results.is_score(metric):
            images = " and on the images that chose it"
        where = f"over {format_count(len(self.winner.finished), 'fresh seed')}{images}"
        if len(self.candidates) == 1:
            return f"No trial finished with another model than the base preset's, which scores {score} {where}."
        if difference is None:
            return f"No trial beat the base preset, which scores {score} {where}."
        if difference.estimate is None or difference.p is None:
            return f"Trial {self.winner.trial.number} scores {score} {where}: {self.verdict}."
        mean, margin, _ = difference.estimate
        gain = f"{format_metric(mean, metric, '+')} ± {format_metric(margin, metric)}"
        more = f"; about {difference.seeds_needed} seeds would settle it" if difference.seeds_needed else ""
        return (
            f"Trial {self.winner.trial.number} is {self.verdict}: "
            f"{score} against {format_metric(base and base.mean, metric)}{unit}, "
            f"a difference of {gain} {where} (corrected p = {difference.p:.2g}){more}."
        )

    @property
    def verdict(self) -> str:
        if self.against_base is None:
            return "the base preset won"
        if self.is_settled:
            return f"{results.to_better_or_worse(self.against_base.verdict, self.chosen_on)} than the base preset"
        if self.against_base.is_zero:
            return "the same as the base preset"
        if self.against_base.verdict == "equal within a margin":
            return f"equal to the base preset within {describe_margin(self.margin)}"
        if self.against_base.verdict == "too few seeds":
            return "too few seeds to compare with the base preset"
        return "not distinguishable from the base preset"


Rule = Callable[[list[Candidate], str, int, float, Looks], Selection]
"""A function like `choose`."""


def select_in_rounds(
    finalists: list[Trial],
    rerun: Callable[[list[Trial], int], dict[int, SeedResults]],
    objective: str,
    settings: SelectSettings,
    margin: float,
    may_rerun: Callable[[list[Trial], int], bool] = lambda trials, seeds: True,
    earlier: Looks = NO_LOOKS,
    rule: Rule | None = None,
) -> Selection:
    """Rerun the finalists round by round, and choose among them. `rerun` gives some trials' runs, by number."""
    rounds = [settings.seeds * turn for turn in range(1, settings.rounds + 1)] if settings.seeds > 1 else [1]
    while rounds[0] > MIN_SEEDS and not may_rerun(finalists, rounds[0]):
        rounds = [rounds[0] - 1]
    looks = earlier.with_look([trial.name for trial in finalists[1:]], rounds[-1], rounds)
    running, runs = finalists, dict[int, SeedResults]()
    for seeds in rounds:
        if runs and not may_rerun(running, seeds):
            break
        runs |= rerun(running, seeds)
        candidates = [Candidate(**vars(runs[trial.number]), trial=trial) for trial in finalists]
        selection = (rule or choose)(candidates, objective, seeds, margin, looks)
        base, *rivals = candidates
        close = [rival.trial for rival in rivals if rival.is_eligible(seeds) and not selection.rules_out(rival)]
        if selection.is_settled or not close or base.failed:
            break
        running = [base.trial, *close]
    return selection


def choose_finalists(search: Search, trials: list[Trial], load_result: Callable[[Trial], Result]) -> list[Trial]:
    """Return the base preset, then the best trials that made another model than it and than each other."""

    def are_same(trial: Trial, other: Trial) -> bool:
        if trial.chosen == other.chosen:
            return True
        return trial.values == other.values and results.are_identical(load_result(trial), load_result(other))

    best = rank_trials(list(filter(search.is_inside, trials)), search.objectives)
    if not best:
        raise RunFailed(f"no trial finished. {trials[0].name} ended as {trials[0].state}: {trials[0].reason}")
    distinct = [trials[0]]
    for trial in best:
        if not any(are_same(trial, other) for other in distinct):
            distinct.append(trial)
    return distinct[: 1 + search.settings.select.top]


def choose(
    candidates: list[Candidate], objective: str, seeds: int, margin: float, looks: Looks = NO_LOOKS
) -> Selection:
    eligible = [candidate for candidate in candidates if candidate.is_eligible(seeds)]
    if not eligible:
        reason = next((reason for candidate in candidates for reason in candidate.failed.values()), "")
        raise RunFailed(f"every candidate failed on a fresh seed. {reason}")
    winner = max(eligible, key=lambda candidate: metric_sign(objective) * sum(candidate.get_values(objective).values()))
    model = winner.find_best_run(objective)
    reported = f"reserved/{objective}" if f"reserved/{objective}" in results.flatten_metrics(model) else objective
    base, *rivals = candidates
    # Every rival was a chance to beat the base, so the correction counts them all, with those of earlier looks.
    chances = looks.count_chances([rival.trial.name for rival in rivals])
    differences = compare([rival.pair_with(base, reported, margin) for rival in rivals], chances)
    against_base = None if winner is base else differences[rivals.index(winner)]
    return Selection(candidates, winner, model, objective, reported, against_base, looks, margin)
