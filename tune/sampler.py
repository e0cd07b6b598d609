"""The Optuna study of a search. It chooses each trial's settings, and decides which trials are pruned."""

import warnings
from contextlib import suppress
from typing import Literal

import optuna
from optuna.trial import FrozenTrial, TrialState

from fbcc.basics import seeds
from fbcc.config.keys import Flat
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


class Sampler:
    """Optuna's ask and tell, in terms of our trials. It begins by hearing all that the `earlier` ones did."""

    def __init__(self, search: Search, earlier: list[Trial]):
        self.search, self.rungs = search, search.rungs
        self.asked: dict[int, optuna.Trial] = {}
        seed = seeds.derive(search.base.seed, len(earlier), "sampler")  # A resumed search must not repeat its draws.
        self.study = optuna.create_study(
            directions=_directions(search),
            sampler=optuna.samplers.TPESampler(
                seed=seed % 2**32, n_startup_trials=RANDOM_TRIALS, multivariate=False, constant_liar=False
            ),
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                min_resource=1, reduction_factor=search.settings.prune.factor
            ),
        )
        for trial in earlier:
            self.ask_for(trial.number, trial.chosen)
            for task, value in trial.early:
                if task in self.rungs:
                    self.is_behind(trial, task, value)
            if trial.state != "running":
                self.tell(trial)

    def ask(self, number: int) -> Trial:
        """A new trial. The first is the base preset."""
        space, base = self.search.space, self.search.base.flat()
        if number == 0:
            return self.ask_for(number, space.at(base))
        self.asked[number] = self.study.ask()
        return Trial(number, space.suggest(self.asked[number], base))

    def ask_for(self, number: int, chosen: Flat) -> Trial:
        """A trial with these settings."""
        params = self.search.space.optuna_params(chosen)
        self.study.enqueue_trial(params)
        self.asked[number] = self.study.ask(self.search.space.distributions(params))
        return Trial(number, chosen)

    def is_behind(self, trial: Trial, task: int, value: float) -> bool:
        """Compare a trial's first objective with what the others had after the same task."""
        # The pruner compares at steps 1, factor, factor squared and so on, and a search may skip a task among those.
        step = self.search.settings.prune.factor ** self.rungs.index(task)
        self.asked[trial.number].report(value, step)
        return self.asked[trial.number].should_prune()

    def tell(self, trial: Trial) -> None:
        """Record how a trial ended."""
        asked = self.asked.pop(trial.number)
        if not _stopped_before_m_mattered(trial):
            self.study.tell(asked, _values(trial, self.search), STATES[trial.state])
            return
        # Optuna cannot take one setting back. So it gets a failed trial, which TPE ignores, and a copy without M.
        reports = self.study.tell(asked, state=TrialState.FAIL).intermediate_values
        others = {key: value for key, value in trial.chosen.items() if key != STUDENTS}
        self.study.add_trial(_as_optuna(Trial(trial.number, others, "pruned"), self.search, reports))


def importance(trials: list[Trial], search: Search) -> dict[str, float]:
    """Each setting's share in the first objective's variation. Empty if too few complete trials differ."""
    study = optuna.create_study(directions=_directions(search))
    for trial in trials:
        # Optuna leaves out any setting that one trial lacks, as a base preset outside the space does.
        if trial.state == "complete" and search.space.optuna_params(trial.chosen).keys() == trial.chosen.keys():
            study.add_trial(_as_optuna(trial, search))
    with suppress(ValueError, RuntimeError), warnings.catch_warnings(action="ignore"):
        shares = optuna.importance.get_param_importances(study, target=lambda trial: trial.values[0])
        return {key: float(share) for key, share in shares.items() if share > 0}
    return {}


def _stopped_before_m_mattered(trial: Trial) -> bool:
    return trial.state == "pruned" and trial.early[-1][0] <= trial.chosen.get(STUDENTS, 0)


def _directions(search: Search) -> list[Literal["minimize", "maximize"]]:
    return ["maximize" if sign(objective) > 0 else "minimize" for objective in search.objectives]


def _values(trial: Trial, search: Search) -> list[float] | None:
    return [trial.values[objective] for objective in search.objectives] if trial.state == "complete" else None


def _as_optuna(trial: Trial, search: Search, reports: dict[int, float] | None = None) -> FrozenTrial:
    params = search.space.optuna_params(trial.chosen)
    return optuna.trial.create_trial(
        state=STATES[trial.state],
        values=_values(trial, search),
        params=params,
        distributions=search.space.distributions(params),
        intermediate_values=reports,
    )
