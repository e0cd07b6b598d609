"""Variants that are equal over all class orders, but each better on some, must rarely get a verdict.

The class orders are the real ones that seeds draw. The scores are simulated, so that their equality is certain.
"""

import numpy as np
import pytest
from fbcc.roots.ablations import loading as studies
from fbcc.roots.tune import loading as searches
from fbcc.roots.tune.selection import select_in_rounds
from fbcc.roots.tune.trials import Trial

from fbcc.evaluation.statistics import Score
from fbcc.evaluation.verdicts import Comparison, compare
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from tests.support import stream_of
from tests.tune.test_parts import ACC, seed_results

SMALL = {"data.per_class": 10, "data.size": 8}


def pairs_in(configs):
    """(seeds, tasks, 2): the two classes of each task."""
    return np.array([[np.unique(task.scored.labels) for task in stream_of(config).tasks] for config in configs])


def scores_on(pairs, variants, random):
    """(variants, seeds). Each variant finds some pairs of classes easier than others, and its mean over all is 0.7."""
    ease = random.normal(0, 0.08, (variants, 10, 10))
    ease -= ease[:, *np.triu_indices(10, 1)].mean(axis=1)[:, None, None]
    by_task = ease[:, pairs[..., 0], pairs[..., 1]]
    return 0.7 + by_task.mean(axis=2) + random.normal(0, 0.01, (variants, len(pairs)))


@pytest.mark.parametrize(("vary_data", "low", "high"), [(True, 0.02, 0.065), (False, 0.5, 1)])
def test_equal_variants(tmp_path, vary_data, low, high):
    settings = SMALL | {"seeds": 40, "vary_data": vary_data}
    (study,) = studies.load("student-count", settings, Streams(Workspace(tmp_path)))
    pairs = pairs_in(study.with_seed(study.base, seed) for seed in study.seeds)
    random, false = np.random.default_rng(0), []
    for _ in range(600):
        reference, *rivals = (
            dict(enumerate(map(Score, row))) for row in scores_on(random.permutation(pairs)[:5], 4, random)
        )
        false.append(
            any(difference.is_significant for difference in compare([Comparison(rival, reference) for rival in rivals]))
        )
    assert low < np.mean(false) < high


def test_equal_candidates(tmp_path):
    search = searches.load("digits", SMALL, Streams(Workspace(tmp_path)))
    pairs = pairs_in(search.configure_rerun({}, seed) for seed in range(1, 61))
    random, finalists = np.random.default_rng(0), [Trial(number, {}, "complete") for number in range(3)]

    def is_settled():
        scores = scores_on(random.permutation(pairs)[:20], len(finalists), random)
        fresh, reserved = scores + random.normal(0, 0.01, (2, *scores.shape))

        def rerun(trials, seeds):
            numbers = [trial.number for trial in trials]
            return {n: seed_results(fresh[n, :seeds], reserved[n, :seeds]) for n in numbers}

        return select_in_rounds(finalists, rerun, ACC, search.settings.select, 0.01).is_settled

    assert np.mean([is_settled() for _ in range(200)]) < 0.06
