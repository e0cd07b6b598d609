"""Why a search's winner won: put each of its changes back, and then find the fewest that keep its gain.

Two changes may each suffice, so that putting back either costs nothing. The simplest config is therefore run, and not
only inferred: changes are kept one by one, those that cost most to put back first, until the gain is there.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from fbcc.roots.tune import best
from fbcc.roots.tune.tables import settings_of

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten, nest
from fbcc.config.reading import to_yaml
from fbcc.evaluation.results import is_score, shown, sign
from fbcc.evaluation.statistics import Difference
from fbcc.runs import plan as plans
from fbcc.runs.inputs import Inputs, naming_plugins
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace

from .report import Outcome, Report
from .spec import Study, Variant

WINNER, BASE, SIMPLEST = "winner", "base preset", "simplest.yaml"
ENOUGH = 0.8
"""The share of the winner's gain that a simpler config must keep."""


def of_search(name: Any, overrides: Flat, workspace: Workspace) -> tuple[dict[str, Any], dict[str, Flat]]:
    """The winner's settings, and for each that the search changed, the changes that put it back."""
    if not name:
        raise BadInput("say whose winner to explain: search=NAME")
    summary = best.stored_summary(str(plans.folder_name(name)), workspace)
    number = summary["best"]["trial"]
    if not number:
        raise BadInput(f"the base preset won the search {name}, so there is no change to put back")
    winner = best.tuned_config(summary, number)
    if winner["plugins"] and "plugins" not in overrides:
        (word,) = naming_plugins(winner["plugins"])
        raise BadInput(f"{name} used plug-ins, and stored code runs only when you name it. Add: {word}")
    ours, base = flatten(winner), flatten(summary["trials"][0]["config"])
    chosen = summary["trials"][number]["chosen"]
    put_back = {key: {key: base[key]} for key in chosen if key in base and base[key] != ours[key]}
    if "method.name" in put_back:  # A method brings its own defaults, so all its settings go back together.
        of_method = {key: value for key, value in base.items() if key.startswith(("method.", "train."))}
        put_back = {key: changes for key, changes in put_back.items() if key not in of_method} | {
            "method.name": of_method
        }
    else:  # Only a plug-in loss has no default, and it is then off.
        put_back |= {key: {key: 0} for key in chosen if key not in base and ours[key]}
    return winner, put_back


def variants(put_back: dict[str, Flat]) -> dict[str, Flat]:
    one_each = {_undoing(key): changes for key, changes in put_back.items()} if len(put_back) > 1 else {}
    return {WINNER: {}, **one_each, BASE: _keeping([], put_back)}


def with_next_variant(study: Study, outcomes: list[Outcome], streams: Streams) -> Study:
    """The study with the next simple config to try, if none so far keeps the gain."""
    for kept in _simple_configs(study, outcomes):
        changes = _keeping(kept, study.put_back)
        if (outcome := _outcome_of(changes, outcomes)) is None:
            name = f"only {', '.join(map(_short, kept))}"
            try:
                variant = Variant.from_changes(name, changes, {"variant": name}, study, streams)
            except BadInput:  # These changes do not go together without the others.
                continue
            return replace(study, variants=[*study.variants, variant])
        if _share_kept(outcome, study, outcomes) >= ENOUGH:
            break
    return study


@dataclass(frozen=True)
class Explanation:
    report: Report
    carrying: list[str]
    """The settings that it is clearly worse to put back."""
    kept: list[str]
    """Those that the simplest config keeps."""
    simplest: Outcome

    def sentences(self) -> list[str]:
        study, gain = self.report.study, self._difference(BASE)
        metric, values = study.metrics[0], study.base.flat()
        is_confirmed = self.report.get_verdict(_named(BASE, self.report.outcomes), metric) == "worse"
        doubt = "" if is_confirmed else ", which these seeds do not confirm"
        sentences = [f"The winner gains {self._lost(gain)} in {metric} over the base preset{doubt}."]
        if len(study.put_back) > 1:
            for key in self.carrying:
                (setting,) = settings_of({key: values[key]})
                loss = self._lost(self._difference(_undoing(key)))
                sentences.append(f"{setting} carries the gain: putting it back loses {loss}.")
            if others := [key for key in study.put_back if key not in self.carrying]:
                sentences.append(f"Putting back any one of these loses nothing clear: {', '.join(others)}.")
        if not self.kept:
            return [*sentences, "So the simplest config that does as well is the base preset."]
        share = _share_kept(self.simplest, study, self.report.outcomes)
        changes = ", ".join(settings_of({key: values[key] for key in self.kept}))
        return [*sentences, f"The simplest config that keeps the gain sets only {changes}. It has {share:.0%} of it."]

    def settings_file(self, inputs: Inputs, home: Path) -> str:
        """Like a search's `best.yaml`."""
        study = self.report.study
        own = {
            "name": None,
            "tracking.experiment": None,
            "data.only_reserved": False,
            "tuned.last_seed": study.seeds[-1],
        }
        settings = inputs.relocated(self.simplest.variant.config.flat() | own, home)
        return f"# The simplest config that keeps the gain of {study.source}.\n{to_yaml(nest(settings))}"

    def summary(self, home: Path) -> dict[str, Any]:
        values = self.report.study.base.flat()
        simplest = {"variant": self.simplest.variant.name, "changes": {key: values[key] for key in self.kept}}
        return {"carrying": self.carrying, "simplest": simplest | {"path": str(home / SIMPLEST)}}

    def _difference(self, variant: str) -> Difference:
        return self.report.differences[variant, self.report.study.metrics[0]]

    def _lost(self, difference: Difference) -> str:
        assert difference.estimate
        metric, (mean, margin, _) = self.report.study.metrics[0], difference.estimate
        return f"{shown(-sign(metric) * mean, metric)} ± {shown(margin, metric)}{' points' if is_score(metric) else ''}"


def explain(report: Report) -> Explanation | None:
    """None unless it is a study of a winner, which has finished on a seed together with the base preset."""
    study, outcomes = report.study, report.outcomes
    if not study.put_back or _loss(_named(BASE, outcomes), study, outcomes) is None:
        return None
    undone = {key: _outcome_of(changes, outcomes) for key, changes in study.put_back.items()}
    carrying = [
        key for key, outcome in undone.items() if outcome and report.get_verdict(outcome, study.metrics[0]) == "worse"
    ]
    for kept in _simple_configs(study, outcomes):
        outcome = _outcome_of(_keeping(kept, study.put_back), outcomes)
        if outcome and _share_kept(outcome, study, outcomes) >= ENOUGH:
            return Explanation(report, carrying, kept, outcome)
    return Explanation(report, carrying, [], _named(BASE, outcomes))


def _simple_configs(study: Study, outcomes: list[Outcome]) -> list[list[str]]:
    """The settings that each keeps, from one to all. There are none unless the winner is ahead."""
    if not study.put_back or (_loss(_named(BASE, outcomes), study, outcomes) or 0) <= 0:
        return []

    def loss_without(key: str) -> float:
        outcome = _outcome_of(study.put_back[key], outcomes)
        loss = _loss(outcome, study, outcomes) if outcome else None
        return float("inf") if loss is None else loss  # The winner cannot run without it.

    order = sorted(study.put_back, key=loss_without, reverse=True)
    return [order[:count] for count in range(1, len(order) + 1)]


def _loss(outcome: Outcome, study: Study, outcomes: list[Outcome]) -> float | None:
    """How far it is behind the winner, over the seeds that both finished."""
    ours, winners = outcome.get_values(study.metrics[0]), _named(WINNER, outcomes).get_values(study.metrics[0])
    behind = [winners[seed] - ours[seed] for seed in ours.keys() & winners.keys()]
    return sign(study.metrics[0]) * fmean(behind) if behind else None


def _share_kept(outcome: Outcome, study: Study, outcomes: list[Outcome]) -> float:
    loss, gain = _loss(outcome, study, outcomes), _loss(_named(BASE, outcomes), study, outcomes)
    return 0 if loss is None or not gain else 1 - loss / gain


def _keeping(kept: Iterable[str], put_back: dict[str, Flat]) -> Flat:
    return {
        key: value for setting, changes in put_back.items() if setting not in kept for key, value in changes.items()
    }


def _outcome_of(changes: Flat, outcomes: list[Outcome]) -> Outcome | None:
    return next((outcome for outcome in outcomes if outcome.variant.changes == changes), None)


def _named(name: str, outcomes: list[Outcome]) -> Outcome:
    return next(outcome for outcome in outcomes if outcome.variant.name == name)


def _undoing(key: str) -> str:
    return f"{_short(key)} put back"


def _short(key: str) -> str:
    return key.removeprefix("method.")
