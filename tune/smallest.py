"""The rule of `select.within`: the smallest trial wins that is confirmed to be close to the base preset."""

from collections.abc import Callable
from dataclasses import dataclass

from fbcc.basics.errors import RunFailed
from fbcc.basics.wording import format_count
from fbcc.evaluation.results import describe_margin, format_metric, metric_sign
from fbcc.evaluation.verdicts import compare, confirm_not_behind
from fbcc.experiments.looks import Looks
from fbcc.runs.run import Result

from . import selection
from .selection import Candidate, Selection
from .spec import Search
from .trade_off import compute_front
from .trials import Trial

SLACK = 2
"""How many margins a trial may lie behind on its one seed, and still be rerun."""


@dataclass(frozen=True)
class SmallestSelection(Selection):
    @property
    def is_settled(self) -> bool:
        """Whether no smaller candidate than the winner still has a chance."""
        return all(map(self.rules_out, self._list_smaller()))

    def rules_out(self, candidate: Candidate) -> bool:
        """Return whether a candidate is too large to matter, or too far behind on average to be confirmed."""
        if candidate is self.winner:
            return False
        return candidate not in self._list_smaller() or self._measure_lead(candidate) < -self.margin

    @property
    def verdict(self) -> str:
        if self.against_base is None:
            return f"no smaller model is confirmed to be within {describe_margin(self.margin)}"
        return f"the smallest that is confirmed to be at most {describe_margin(self.margin)} behind"

    @property
    def sentence(self) -> str:
        base, *rivals = self.candidates
        if self.against_base is None:
            tried = [rival for rival in rivals if rival.finished]
            closest = f" The closest is {self._describe(max(tried, key=self._measure_lead))}." if tried else ""
            return f"{self.verdict.capitalize()}, so the {_count_learned(base):,} parameters stay.{closest}"
        larger = f"the model of {_count_learned(base):,} parameters"
        return f"This is {self.verdict} {larger}: {self._describe(self.winner)}."

    def _describe(self, candidate: Candidate) -> str:
        metric = self.reported_on
        (difference,) = compare([candidate.pair_with(self.candidates[0], metric, self.margin)])
        mean, margin, seeds = difference.estimate or (None, None, 0)
        return (
            f"trial {candidate.trial.number}, with {_count_learned(candidate):,} parameters, which differs in "
            f"{metric.removeprefix('reserved/')} by {format_metric(mean, metric, '+')} ± "
            f"{format_metric(margin, metric)} over {format_count(seeds, 'fresh seed')}"
        )

    def _list_smaller(self) -> list[Candidate]:
        rivals = self.candidates[1:]
        return rivals if self.against_base is None else rivals[: rivals.index(self.winner)]

    def _measure_lead(self, candidate: Candidate) -> float:
        (difference,) = compare([candidate.pair_with(self.candidates[0], self.chosen_on, self.margin)])
        return metric_sign(self.chosen_on) * difference.estimate.mean if difference.estimate else -1


def choose_finalists(search: Search, trials: list[Trial], load_result: Callable[[Trial], Result]) -> list[Trial]:
    """Return the base preset, and then by size the smallest trials that came close to it, and the best of them all."""
    (base, *others), objective, settings = trials, search.objectives[0], search.settings.select
    if base.state != "complete":
        raise RunFailed(f"the base preset ended as {base.state}: {base.reason}")
    limit = load_result(base)["parameters"]["learned"]
    complete = [trial for trial in others if trial.state == "complete" and search.is_inside(trial)]
    sizes = {trial.number: load_result(trial)["parameters"]["learned"] for trial in complete}
    front = compute_front(complete, {number: size for number, size in sizes.items() if size < limit}, objective)
    lowest = metric_sign(objective) * base.values[objective] - SLACK * (settings.within or 0) / 100
    close = [point for point in front[:-1] if metric_sign(objective) * point["value"] >= lowest]
    return [base, *(trials[point["trial"]] for point in close[: settings.top - 1] + front[-1:])]


def choose(candidates: list[Candidate], objective: str, seeds: int, margin: float, looks: Looks) -> Selection:
    base, *rivals = candidates
    reported = selection.choose([base], objective, seeds, margin).reported_on
    comparisons = [rival.pair_with(base, reported, margin) for rival in rivals]
    chances = looks.count_chances([rival.trial.name for rival in rivals])
    are_close = confirm_not_behind(comparisons, metric_sign(objective), chances)
    confirmed = [index for index, rival in enumerate(rivals) if are_close[index] and rival.is_eligible(seeds)]
    winner = rivals[confirmed[0]] if confirmed else base
    difference = compare(comparisons, chances)[confirmed[0]] if confirmed else None
    model = winner.find_best_run(objective)
    return SmallestSelection(candidates, winner, model, objective, reported, difference, looks, margin)


def _count_learned(candidate: Candidate) -> int:
    return next(iter(candidate.finished.values()))["parameters"]["learned"]
