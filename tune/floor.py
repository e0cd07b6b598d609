"""Whether training was worth it: a search's winner against the best method that trains nothing, on the same seeds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from fbcc.evaluation import results
from fbcc.evaluation.results import describe_margin, format_metric, metric_sign
from fbcc.evaluation.statistics import Estimate
from fbcc.evaluation.verdicts import Difference, compare
from fbcc.experiments.experiment import Experiment
from fbcc.experiments.seed_results import BESIDE, SeedResults
from fbcc.runs.run import Run

from .selection import Selection
from .spec import Search
from .tables import format_settings
from .trials import Trial
from .untrained import Untrained, list_untrained

log = logging.getLogger(__name__)


class Level(NamedTuple):
    """The score of a floor or a ceiling."""

    untrained: Untrained
    estimate: Estimate

    def summarise(self) -> dict[str, Any]:
        return {"method": self.untrained.method, "settings": self.untrained.changes, **self.estimate._asdict()}


@dataclass(frozen=True)
class Floor:
    level: Level
    ceiling: Level | None
    metric: str
    """The winner's metric, on the reserved images if there are any."""
    lead: Difference
    """The winner's difference from the floor."""
    winner_trains: bool
    margin: float

    @property
    def verdict(self) -> str:
        return results.to_better_or_worse(self.lead.verdict, self.metric)

    @property
    def sentence(self) -> str:
        untrained, estimate = self.level
        inputs = f" with {', '.join(format_settings(untrained.shown))}" if untrained.shown else ""
        floor = f"The floor is {untrained.method}{inputs}, which trains nothing and scores {self._format(estimate)}."
        sentences = [floor, self._describe_lead()]
        if self.ceiling:
            sentences.append(f"The ceiling, which is given the labels, scores {self._format(self.ceiling.estimate)}.")
        return " ".join(sentences)

    def summarise(self) -> dict[str, Any]:
        difference = self.lead.estimate and self.lead.estimate._asdict()
        against_winner = {"difference": difference, "p": self.lead.p, "verdict": self.verdict}
        return self.level.summarise() | {"metric": self.metric, **against_winner, "sentence": self.sentence}

    def _describe_lead(self) -> str:
        if self.lead.is_zero:
            return "The winner is that same computation."
        if not self.lead.estimate or self.lead.p is None:
            return "There are too few seeds to compare the winner with it."
        relation, conclusion = {
            "better": ("better", "was worth it"),
            "worse": ("worse", "did harm"),
            "equal within a margin": (f"equal to it within {describe_margin(self.margin)}", "was not worth it"),
        }.get(self.verdict, ("not distinguishable from it", "shows no clear gain"))
        mean, margin, _ = self.lead.estimate
        lead = f"{format_metric(mean, self.metric, '+')} ± {format_metric(margin, self.metric)}"
        figures = f"{lead} in {self.metric.removeprefix('reserved/')}, corrected p = {self.lead.p:.2g}"
        return f"The winner is {relation} ({figures}){f', so training {conclusion}' if self.winner_trains else ''}."

    def _format(self, estimate: Estimate) -> str:
        return f"{format_metric(estimate.mean, self.metric)}%"


def find_floor(search: Search, trials: list[Trial], selection: Selection, experiment: Experiment) -> Floor | None:
    """Choose the floor on the first round's seeds and the search's images, and judge it as the winner was judged."""
    winner, seeds = selection.winner.trial, sorted(selection.winner.finished)
    finalists = [candidate.trial for candidate in selection.candidates if candidate.finished]
    untrained = list_untrained(search, winner, [*finalists, *_list_by_named_choice(search, trials)], experiment.streams)
    floors = [method for method in untrained if not method.is_ceiling]
    ceilings = [method for method in untrained if method.is_ceiling]
    if not floors:
        return None
    metric = _choose_metric(search, selection, experiment.streams.preview(search.config(floors[0].changes)).metrics)
    floor_metric = _drop_assigner(metric)

    def plan_runs(methods: Sequence[Untrained], seeds: Sequence[int]) -> list[tuple[Untrained | None, Run]]:
        return [(method, method.plan_run(search, experiment, seed)) for seed in seeds for method in methods]

    log.info("Running the methods that train nothing")
    first_seeds = seeds[: search.settings.select.seeds]
    count = len(floors) * len(first_seeds) + len(seeds) - len(first_seeds) + len(ceilings) * len(seeds)
    experiment.enter_stage("comparing the winner with the methods that train nothing", count)
    first_round = experiment.runner.run_all(plan_runs(floors, first_seeds), [floor_metric])
    scores = {method: first_round[method].get_values(floor_metric) for method in floors}
    if not (scored := [method for method in floors if scores[method]]):
        return None
    best = max(scored, key=lambda method: metric_sign(metric) * fmean(scores[method].values()))

    # The winner's runs go along, so that one learning code has made both sides.
    winning_runs = [(None, search.plan_run(winner, experiment, seed)) for seed in seeds]
    runs = experiment.runner.run_all([*winning_runs, *plan_runs([best, *ceilings], seeds)], [floor_metric])
    subset = "reserved/" if f"reserved/{metric}" in results.flatten_metrics(selection.model) else ""
    levels = {method: _measure(method, runs[method], subset + floor_metric) for method in (best, *ceilings)}
    if not (level := levels.pop(best)):
        return None
    comparison = runs[None].pair_with(runs[best], subset + metric, search.margin)
    comparison = comparison._replace(reference=runs[best].get_scores(subset + floor_metric))
    # Any candidate could have been the winner, and any of those methods the floor.
    chances = selection.looks.count_chances([])
    (lead,) = compare([comparison], chances._replace(others=chances.others + len(floors) - 1))
    trains = search.config(winner.chosen).method.takes_steps
    return Floor(level, next(iter(levels.values()), None), subset + metric, lead, trains, search.margin)


def _list_by_named_choice(search: Search, trials: list[Trial]) -> list[Trial]:
    """Return a trial for each named choice, such as a recipe of views. One may help the floor, and no finalist."""
    named: dict[str, Trial] = {}
    for trial in trials:
        if trial.state in ("complete", "pruned") and search.is_inside(trial):
            named.setdefault(repr(search.space.name_choices(trial.chosen)), trial)
    return list(named.values())


def _choose_metric(search: Search, selection: Selection, of_floor: list[str]) -> str:
    """Return the objective, or the default metric if the objective is a cost or something that the floor lacks."""
    of_winner = results.flatten_metrics(selection.model)
    scores = filter(results.is_score, [*search.objectives, *results.DEFAULT_METRICS])
    return next(metric for metric in scores if metric in of_winner and _drop_assigner(metric) in of_floor)


def _drop_assigner(metric: str) -> str:
    """Return `known/acc` for `heads/known/acc`. A method that trains nothing has only its own assigner."""
    first, _, rest = metric.partition("/")
    return rest if first in BESIDE else metric


def _measure(untrained: Untrained, runs: SeedResults, metric: str) -> Level | None:
    estimate = runs.estimate(metric)
    return estimate and Level(untrained, estimate)
