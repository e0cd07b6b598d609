"""Explaining a search's winner: put each of its changes back, and then find the fewest that keep its gain.

Two changes may each suffice, so that putting back either costs nothing. The simplest config is therefore run, and not
only inferred: changes are kept one by one, those that cost most to put back first, until the gain is there.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from fbcc.roots.tune import best
from fbcc.roots.tune.tables import format_settings

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten, nest
from fbcc.config.reading import to_yaml
from fbcc.data.augment import AugmentSettings, Recipe
from fbcc.evaluation.results import format_metric, is_score, metric_sign
from fbcc.runs import plan as plans
from fbcc.runs.archive import Archive
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace

from .report import Outcome, Report
from .spec import Study, Variant

WINNER, BASE, SIMPLEST_FILE = "winner", "base preset", "simplest.yaml"
RECIPE, RECIPE_KEYS = "the recipe", [f"augment.{name}" for name in Recipe.model_fields]
MIN_SHARE_OF_GAIN = 0.8
"""The share of the winner's gain that a simpler config must keep."""


def load_winner(name: Any, overrides: Flat, workspace: Workspace) -> tuple[dict[str, Any], dict[str, Flat]]:
    """Return the winner's settings, and for each one that the search changed, the changes that put it back."""
    if not name:
        raise BadInput("say whose winner to explain: search=NAME")
    summary = best.load_summary(str(plans.validate_name(name)), workspace)
    number = summary["best"]["trial"]
    if not number:
        raise BadInput(f"the base preset won the search {name}, so there is no change to put back")
    winner = best.load_winner(summary, overrides)
    winning, base = flatten(winner), flatten(summary["trials"][0]["config"])
    chosen = summary["trials"][number]["chosen"]
    put_back = {key: {key: base[key]} for key in chosen if key in base and base[key] != winning[key]}
    in_recipe = [key for key in put_back if key in RECIPE_KEYS]
    if in_recipe and AugmentSettings(**winner["augment"]).views_per_image:  # Each other recipe would be embedded anew.
        put_back[RECIPE] = {key: put_back.pop(key)[key] for key in in_recipe}
    if "method.name" in put_back:  # A method brings its own defaults, so all its settings go back together.
        method_settings = {key: value for key, value in base.items() if key.startswith(("method.", "train."))}
        put_back = {key: changes for key, changes in put_back.items() if key not in method_settings}
        put_back["method.name"] = method_settings
    else:  # Only a plug-in loss has no default, and it is then off.
        put_back |= {key: {key: 0} for key in chosen if key not in base and winning[key]}
    return winner, put_back


def make_variants(put_back: dict[str, Flat]) -> dict[str, Flat]:
    one_each = {_name_put_back(key): changes for key, changes in put_back.items()} if len(put_back) > 1 else {}
    return {WINNER: {}, **one_each, BASE: _put_back_except([], put_back)}


def with_next_variant(study: Study, outcomes: list[Outcome], streams: Streams) -> Study:
    """Return the study with the next simple config to try, if none so far keeps the gain."""
    for kept in _list_simple_configs(study, outcomes):
        changes = _put_back_except(kept, study.put_back)
        if (outcome := _find_by_changes(changes, outcomes)) is None:
            name = f"only {', '.join(map(_shorten, kept))}"
            try:
                variant = Variant.from_changes(name, changes, {"variant": name}, study, streams)
            except BadInput:  # These changes do not go together without the others.
                continue
            return replace(study, variants=[*study.variants, variant])
        if _compute_share_kept(outcome, study, outcomes) >= MIN_SHARE_OF_GAIN:
            break
    return study


@dataclass(frozen=True)
class Explanation:
    report: Report
    carrying: list[str]
    """The settings that it is clearly worse to put back."""
    kept: list[str]
    """The settings that the simplest config keeps."""
    simplest: Outcome

    def write_sentences(self) -> list[str]:
        study = self.report.study
        metric = study.metrics[0]
        is_confirmed = self.report.get_verdict(_find_by_name(BASE, self.report.outcomes), metric) == "worse"
        doubt = "" if is_confirmed else ", which these seeds do not confirm"
        sentences = [f"The winner gains {self._format_loss(BASE)} in {metric} over the base preset{doubt}."]
        if len(study.put_back) > 1:
            for key in self.carrying:
                setting = ", ".join(format_settings(self._get_winning([key])))
                loss = self._format_loss(_name_put_back(key))
                sentences.append(f"{setting} carries the gain: putting it back loses {loss}.")
            if others := [key for key in study.put_back if key not in self.carrying]:
                sentences.append(f"Putting back any one of these loses nothing clear: {', '.join(others)}.")
        if not self.kept:
            return [*sentences, "So the simplest config that does as well is the base preset."]
        share = _compute_share_kept(self.simplest, study, self.report.outcomes)
        changes = ", ".join(format_settings(self._get_winning(self.kept)))
        return [*sentences, f"The simplest config that keeps the gain sets only {changes}. It has {share:.0%} of it."]

    def format_settings_file(self, archive: Archive, folder: Path) -> str:
        """Return the simplest config as a settings file, like a search's `best.yaml`."""
        study = self.report.study
        changes = {
            "name": None,
            "tracking.experiment": None,
            "data.only_reserved": False,
            "tuned.last_seed": study.seeds[-1],
        }
        settings = archive.relocate(self.simplest.variant.config.flat() | changes, folder)
        return f"# The simplest config that keeps the gain of {study.source}.\n{to_yaml(nest(settings))}"

    def summarise(self, folder: Path) -> dict[str, Any]:
        simplest = {"variant": self.simplest.variant.name, "changes": self._get_winning(self.kept)}
        return {"carrying": self.carrying, "simplest": simplest | {"path": str(folder / SIMPLEST_FILE)}}

    def _get_winning(self, changes: list[str]) -> Flat:
        """Return the winner's values of the settings that these changes are named after."""
        study = self.report.study
        keys = [key for change in changes for key in (study.put_back[change] if change == RECIPE else [change])]
        return {key: study.base.flat()[key] for key in keys}

    def _format_loss(self, variant: str) -> str:
        metric = self.report.study.metrics[0]
        estimate = self.report.differences[variant, metric].estimate
        assert estimate
        mean, margin, _ = estimate
        unit = " points" if is_score(metric) else ""
        return f"{format_metric(-metric_sign(metric) * mean, metric)} ± {format_metric(margin, metric)}{unit}"


def explain(report: Report) -> Explanation | None:
    """Explain a winner. Return None unless the study is of one, and it and the base preset finished a common seed."""
    study, outcomes = report.study, report.outcomes
    if not study.put_back or _compute_loss(_find_by_name(BASE, outcomes), study, outcomes) is None:
        return None
    undone = {key: _find_by_changes(changes, outcomes) for key, changes in study.put_back.items()}
    carrying = [
        key for key, outcome in undone.items() if outcome and report.get_verdict(outcome, study.metrics[0]) == "worse"
    ]
    for kept in _list_simple_configs(study, outcomes):
        outcome = _find_by_changes(_put_back_except(kept, study.put_back), outcomes)
        if outcome and _compute_share_kept(outcome, study, outcomes) >= MIN_SHARE_OF_GAIN:
            return Explanation(report, carrying, kept, outcome)
    return Explanation(report, carrying, [], _find_by_name(BASE, outcomes))


def _list_simple_configs(study: Study, outcomes: list[Outcome]) -> list[list[str]]:
    """List the settings that each simple config keeps, from one to all. There are none unless the winner is ahead."""
    if not study.put_back or (_compute_loss(_find_by_name(BASE, outcomes), study, outcomes) or 0) <= 0:
        return []

    def compute_loss_without(key: str) -> float:
        outcome = _find_by_changes(study.put_back[key], outcomes)
        loss = _compute_loss(outcome, study, outcomes) if outcome else None
        return float("inf") if loss is None else loss  # The winner cannot run without it.

    order = sorted(study.put_back, key=compute_loss_without, reverse=True)
    return [order[:count] for count in range(1, len(order) + 1)]


def _compute_loss(outcome: Outcome, study: Study, outcomes: list[Outcome]) -> float | None:
    """Return how far an outcome is behind the winner, over the seeds that both finished."""
    scores, winning = outcome.get_values(study.metrics[0]), _find_by_name(WINNER, outcomes).get_values(study.metrics[0])
    behind = [winning[seed] - scores[seed] for seed in scores.keys() & winning.keys()]
    return metric_sign(study.metrics[0]) * fmean(behind) if behind else None


def _compute_share_kept(outcome: Outcome, study: Study, outcomes: list[Outcome]) -> float:
    loss, gain = _compute_loss(outcome, study, outcomes), _compute_loss(_find_by_name(BASE, outcomes), study, outcomes)
    return 0 if loss is None or not gain else 1 - loss / gain


def _put_back_except(kept: Iterable[str], put_back: dict[str, Flat]) -> Flat:
    return {
        key: value for setting, changes in put_back.items() if setting not in kept for key, value in changes.items()
    }


def _find_by_changes(changes: Flat, outcomes: list[Outcome]) -> Outcome | None:
    return next((outcome for outcome in outcomes if outcome.variant.changes == changes), None)


def _find_by_name(name: str, outcomes: list[Outcome]) -> Outcome:
    return next(outcome for outcome in outcomes if outcome.variant.name == name)


def _name_put_back(key: str) -> str:
    return f"{_shorten(key)} put back"


def _shorten(key: str) -> str:
    return key.removeprefix("method.")
