"""The Optuna study of a search. It chooses each trial's settings, and decides which trials are pruned."""

import math
from random import Random
from typing import Any

import optuna
from optuna.trial import TrialState

from fbcc.basics import seeds
from fbcc.config.keys import Flat
from fbcc.evaluation.results import metric_sign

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
WAVES = 4
"""Trials run in at least this many turns, so that most of them can learn from others."""
MIN_RANDOM_TRIALS, MAX_RANDOM_TRIALS = 4, 10
MAX_REPEATS = 3
"""The number of times that Optuna may suggest what has been tried, before an untried setting is taken at random."""


class Sampler:
    """Optuna's ask and tell, in terms of our trials. It begins by replaying all that the `earlier` ones did."""

    def __init__(self, search: Search, earlier: list[Trial]):
        self.search, self.rungs = search, search.rungs
        self.asked: dict[int, optuna.Trial] = {}
        self.tried: set[str] = set()
        self.ended: list[Trial] = []
        seed = seeds.derive(search.base.seed, len(earlier), "sampler")  # A resumed search must not repeat its draws.
        self.random = Random(seed)
        self.warm_start = search.warm_start
        warm_count = MIN_RANDOM_TRIALS - 1
        self.warm_choices = self.warm_start.select_best_choices(search.space, warm_count) if self.warm_start else []
        wave = math.ceil(search.trials / WAVES)
        self.random_trials = min(max(wave, MIN_RANDOM_TRIALS), MAX_RANDOM_TRIALS)
        if self.warm_choices:
            self.random_trials = MIN_RANDOM_TRIALS
        self.learns = search.settings.sampler == "tpe" and not (search.is_exhaustive or search.recording)
        self.most_at_once = max(2, wave) if self.learns else search.trials
        # The liar takes running trials for bad ones, which keeps those that start together apart.
        tpe = optuna.samplers.TPESampler(
            seed=seed % 2**32, n_startup_trials=self.random_trials - 1, multivariate=False, constant_liar=True
        )
        self.study = optuna.create_study(
            directions=["maximize" if metric_sign(objective) > 0 else "minimize" for objective in search.objectives],
            sampler=tpe if search.settings.sampler == "tpe" else optuna.samplers.RandomSampler(seed % 2**32),
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                min_resource=1, reduction_factor=search.settings.prune.factor
            ),
        )
        for trial in earlier:
            self._enqueue(trial.number, trial.chosen)
            for task, value in trial.early:
                if task in self.rungs:
                    self.is_behind(trial, task, value)
            if trial.state != "running":
                self.tell(trial)

    @property
    def should_wait(self) -> bool:
        """Whether enough random trials have begun, and the next would be one more because too few have ended.

        The last is not waited for, so that no core of a small machine is ever idle.
        """
        ended = len(self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED]))
        return self.learns and ended + 1 < self.random_trials <= ended + len(self.asked)

    def ask(self, number: int) -> Trial:
        """Choose a trial that computes something new. The first is the base preset."""
        search, base = self.search, self.search.base.flat()
        if search.recording and number < len(search.recording.trials):
            return self._enqueue(number, search.recording.trials[number].chosen)
        if number == 0:
            return self._enqueue(number, search.space.project(base))
        for warm_choice in self.warm_choices:
            chosen = search.space.project(base | warm_choice)
            if search.digest_choice(chosen) not in self.tried:
                return self._enqueue(number, chosen)
        if number >= self.random_trials:
            self._add_warm_start_trials()
        for _ in range(MAX_REPEATS):
            asked = self.study.ask()
            chosen = search.space.suggest(asked, base)
            if search.digest_choice(chosen) not in self.tried:
                return self._begin(number, chosen, asked)
            self.study.tell(asked, state=TrialState.FAIL)
        shuffled = search.space.combinations(base, self.random)
        untried = next(chosen for chosen in shuffled if search.digest_choice(chosen) not in self.tried)
        return self._enqueue(number, untried)

    def _add_warm_start_trials(self) -> None:
        """Add the earlier search's trials to the study, shifted to our scores by those that have run here too."""
        warm_start, self.warm_start = self.warm_start, None
        if warm_start is None or warm_start.objectives != self.search.objectives:
            return
        for trial in warm_start.shift_untried_trials(self.search.space, self.ended):
            params = self.search.space.to_optuna_params(trial.chosen)
            values = [trial.values[name] for name in warm_start.objectives] if trial.state == "complete" else None
            self._add_trial(STATES[trial.state], params, values=values)

    def _add_trial(self, state: TrialState, params: Flat, **outcome: Any) -> None:
        distributions = self.search.space.distributions(params)
        trial = optuna.trial.create_trial(state=state, params=params, distributions=distributions, **outcome)
        self.study.add_trial(trial)

    def _enqueue(self, number: int, chosen: Flat) -> Trial:
        params = self.search.space.to_optuna_params(self.search.get_point(Trial(number, chosen)))
        self.study.enqueue_trial(params)
        return self._begin(number, chosen, self.study.ask(self.search.space.distributions(params)))

    def _begin(self, number: int, chosen: Flat, asked: optuna.Trial) -> Trial:
        self.asked[number] = asked
        self.tried.add(self.search.digest_choice(chosen))
        return Trial(number, chosen)

    def is_behind(self, trial: Trial, task: int, value: float) -> bool:
        """Compare a trial's first objective with what the others had after the same task."""
        # The pruner compares at steps 1, factor, factor squared and so on, and a search may skip a task among those.
        step = self.search.settings.prune.factor ** self.rungs.index(task)
        self.asked[trial.number].report(value, step)
        return self.asked[trial.number].should_prune()

    def tell(self, trial: Trial) -> None:
        asked, space = self.asked.pop(trial.number), self.search.space
        self.ended.append(trial)
        if not _was_pruned_before_m_mattered(trial):
            values = [trial.values[name] for name in self.search.objectives] if trial.state == "complete" else None
            self.study.tell(asked, values, STATES[trial.state])
            return
        # Optuna cannot take one setting back. So it gets a failed trial, which TPE ignores, and a copy without M.
        reports = self.study.tell(asked, state=TrialState.FAIL).intermediate_values
        others = space.to_optuna_params({key: value for key, value in trial.chosen.items() if key != STUDENTS})
        self._add_trial(TrialState.PRUNED, others, intermediate_values=reports)


def _was_pruned_before_m_mattered(trial: Trial) -> bool:
    return trial.state == "pruned" and trial.early[-1][0] <= trial.chosen.get(STUDENTS, 0)
