"""What Optuna is told about a search's trials."""

import warnings
from contextlib import suppress
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from fbcc.training.results import sign

from .spec import STUDENTS, Search
from .trials import Trial

optuna.logging.set_verbosity(optuna.logging.ERROR)

# TPE ignores failed trials but steers away from pruned ones, which is also right for settings over a limit.
STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "rejected": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
RANDOM_TRIALS = 8


class Sampler(optuna.samplers.TPESampler):
    """TPE, except that a trial stopped before its M could matter says nothing about M."""

    def __init__(self, seed: int):
        super().__init__(seed=seed % 2**32, n_startup_trials=RANDOM_TRIALS, multivariate=False, constant_liar=False)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if param_name == STUDENTS:
            informative = [past for past in study.trials if past.state.is_finished() and not _stopped_too_soon(past)]
            study = optuna.create_study(directions=study.directions)
            study.add_trials(informative)
        return super().sample_independent(study, trial, param_name, param_distribution)


def _stopped_too_soon(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.PRUNED and 0 < (trial.last_step or 0) <= trial.params.get(STUDENTS, 0)


def directions(search: Search) -> list[Literal["minimize", "maximize"]]:
    return ["maximize" if sign(objective) > 0 else "minimize" for objective in search.objectives]


def as_optuna(trial: Trial, search: Search) -> FrozenTrial:
    """A finished trial. Early values stay intermediate, so a pruned trial ranks below every complete one."""
    params = search.space.optuna_params(trial.chosen)
    return optuna.trial.create_trial(
        state=STATES[trial.state],
        values=[trial.values[objective] for objective in search.objectives] if trial.state == "complete" else None,
        params=params,
        distributions={key: search.space.dimensions[key].distribution for key in params},
        intermediate_values=dict(trial.early),
    )


def study_of(trials: list[Trial], search: Search) -> optuna.Study:
    study = optuna.create_study(directions=directions(search))
    study.add_trials(as_optuna(trial, search) for trial in trials)
    return study


def importance(trials: list[Trial], search: Search) -> dict[str, float]:
    """Each setting's share in the first objective's variation. Empty if too few complete trials differ."""
    # Optuna leaves out any setting that one trial lacks, as a base preset outside the space does.
    trials = [trial for trial in trials if search.space.optuna_params(trial.chosen).keys() == trial.chosen.keys()]
    with suppress(ValueError, RuntimeError), warnings.catch_warnings(action="ignore"):
        shares = optuna.importance.get_param_importances(study_of(trials, search), target=lambda each: each.values[0])
        return {key: float(share) for key, share in shares.items() if share > 0}
    return {}
