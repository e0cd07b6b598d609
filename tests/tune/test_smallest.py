"""`fbcc best --within`, on scores that were planted and on a real search."""

import numpy as np
import pytest
import yaml
from fbcc.roots.tune import smallest
from fbcc.roots.tune.selection import select_in_rounds
from fbcc.roots.tune.settings import SelectSettings
from fbcc.roots.tune.trials import Trial

import fbcc
from fbcc.experiments.seed_results import SeedResults
from tests.planted import points


def choose(gaps, noise, rng):
    """The selection among a base and ever larger rivals, which truly lie these many points behind it."""
    scores = 0.8 - np.array([0, *gaps])[:, None] / 100 + rng.normal(0, noise / 100, (1 + len(gaps), 20))

    def make_result(number, seed):
        score = {"acc": scores[number, seed], "matrix": [[0]], "by_task": []}
        costs = {"parameters": {"learned": number or 99}, "stored": {}, "seconds": 1}
        return {"scores": {"global": score}, "newest_task": {}, "weights": None, **costs}

    def rerun(trials, seeds):
        return {t.number: SeedResults({seed: make_result(t.number, seed) for seed in range(seeds)}, {}) for t in trials}

    finalists = [Trial(number, {}, "complete") for number in range(1 + len(gaps))]
    return select_in_rounds(finalists, rerun, "global/acc", SelectSettings(), 0.01, rule=smallest.choose)


@pytest.mark.parametrize(("gaps", "winner"), [([5, 0.2, 0], 2), ([0, 0, 0], 1), ([-4, 0], 1), ([5, 3], 0)])
def test_the_smallest_that_is_close_wins_even_if_it_is_better(gaps, winner):
    selection = choose(gaps, 0.2, np.random.default_rng(0))
    assert selection.winner.trial.number == winner
    assert ("No smaller model is confirmed" in selection.sentence) == (winner == 0)


def test_a_rival_that_is_just_too_far_behind_is_rarely_confirmed():
    rng = np.random.default_rng(1)
    assert np.mean([choose([1.01] * 3, 1, rng).winner.trial.number > 0 for _ in range(150)]) < 0.07


def test_a_smaller_model_is_confirmed_on_new_seeds_and_a_repeat_trains_nothing(cli, tmp_path):
    kinds = list(range(6))
    np.savez(tmp_path / "easy.npz", embeddings=points(kinds, 400), labels=np.repeat(kinds, 400))
    base = {"base": "features", "data": {"path": str(tmp_path / "easy.npz"), "tasks": 3, "holdout": 0.9}}
    base |= {"method": {"student": "small", "students": 3, "split": "features"}, "train.epochs": 1, "teacher.width": 32}
    search = {"base": base, "space": {"method.student": ["small", "tiny"]}, "name": "s", "objective": "known"}
    quick = {"scale.workers": 0, "tracking.enabled": False, "select": {"seeds": 2, "rounds": 1, "floor": False}}
    first = fbcc.tune(search, quick, workspace=cli.workspace)
    assert first["best"]["trial"] == 0

    words = ["best", "s", "--within", 2, "select.seeds=3", "select.rounds=1"]
    found = cli.json(*words)
    method = found["config"]["method"]
    assert found["confirmed"] and (method["student"], method["students"]) == ("tiny", 2)
    seeds = fbcc.results(cli.workspace).groupby("group").seed
    assert seeds.min()["s.trial-0.within-2"] > seeds.max()["s"]
    again = cli.run(*words)
    assert yaml.safe_load(again.stdout) == found["config"] and " finished in " not in again.stderr
    assert "and not both" in cli.run(*words, "--max-parameters", 5, status=2).stderr
