import itertools

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from fbcc.assigners.base import Scores
from fbcc.clustering.neighbours import nearest_neighbours
from fbcc.clustering.partition import k_means, spectral_partition
from fbcc.data.stream import Sample
from fbcc.evaluation.collapse import describe_collapses
from fbcc.evaluation.label_free import coherence
from fbcc.evaluation.metrics import ari, mark_correct, nmi
from fbcc.evaluation.protocols import evaluate
from fbcc.evaluation.scorer import Assignment, Scorer
from fbcc.evaluation.transfer import forgetting
from tests.support import CPU, stream_of, tiny, trainer_in_task


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_matching_is_the_best_permutation(pairs):
    clusters, labels = np.array(pairs).T
    best = max((np.array(order)[clusters] == labels).sum() for order in itertools.permutations(range(4)))
    assert mark_correct(clusters, labels).sum() == best


def test_forgetting():
    assert forgetting([[0.9]]) is None
    assert forgetting([[0.8], [0.9, 0.7], [0.6, 0.8, 0.5]]) == pytest.approx(((0.9 - 0.6) + (0.7 - 0.8)) / 2)


def test_the_protocols_differ_as_defined():
    """Task 2's images are split correctly but mostly land in task 1's clusters."""
    images = np.random.default_rng(0).integers(0, 255, (4, 1, 4, 4), np.uint8)
    samples = [Sample(images, np.array([0, 0, 1, 1])), Sample(images, np.array([2, 2, 3, 3]))]
    found = [
        Assignment(np.array([1, 1, 0, 0]), np.array([1, 1, 0, 0])),
        Assignment(np.array([0, 0, 1, 1]), np.array([0, 0, 1, 3])),
    ]
    rows = Scorer(samples, [np.arange(0, 2), np.arange(2, 4)]).score_clusters(found)
    assert (rows["known"]["tasks"], rows["per_task"]["tasks"]) == ([1, 1], [1, 0.75])
    assert rows["global"]["overall"]["acc"] == 5 / 8
    assert rows["known"]["overall"]["nmi"] == rows["known"]["overall"]["ari"] == 1
    assert rows["label_free"]["overall"]["task_recall"] == (1 + 0.25) / 2


def test_every_image_is_scored_exactly_once():
    config = tiny("data.per_class=131", "data.holdout=0")
    task = stream_of(config).tasks[0]
    trainer = trainer_in_task(1, config)
    trainer.finish()
    model, seen = trainer.model, []
    model.assigner.forward = lambda method, images: (seen.append(images), Scores(torch.zeros(len(images), 2)))[1]
    evaluation = evaluate(model, [task], CPU, spectral=False)
    assert torch.equal(torch.cat(seen), torch.tensor(task.inputs) / 255)
    assert "task 1 has collapsed" in evaluation["warnings"][0]


@pytest.mark.parametrize(
    ("sizes", "class_sizes", "warns"),
    [
        ([10, 10, 10], None, False),
        ([20] * 13 + [1], [20] * 13 + [19], False),
        ([28] * 10 + [0] * 4, [20] * 14, True),
        ([100, 2], [100, 2], False),
        ([100, 2], [51, 51], True),
        ([100, 2], None, True),
    ],
)
def test_a_run_warns_only_of_many_empty_clusters_that_no_rare_class_explains(sizes, class_sizes, warns):
    def repeat(counts):
        return [np.repeat(range(len(counts)), counts)] if counts else []

    assert bool(describe_collapses(repeat(sizes), [len(sizes)], repeat(class_sizes))) == warns


def test_the_label_free_score_ranks_truth_over_noise_over_collapse():
    sample = stream_of(tiny("data.per_class=100", "data.holdout=0")).tasks[0].scored
    noise = np.random.default_rng(0).random(200)
    labels = sample.labels
    outliers = (np.arange(200) < 3).astype(int)
    scores = [
        coherence(sample, split, 2).value
        for split in (labels, labels ^ (noise < 0.15), noise.round().astype(int), outliers)
    ]
    assert scores[0] > 0.95 and 0.3 < scores[1] < 0.7 and max(scores[2:]) < 0.1
    assert coherence(sample, np.zeros(200, int), 2).value == 0


@pytest.mark.parametrize("count", [300, 5200])
def test_spectral_clustering_follows_neighbours_where_centres_cannot(count):
    points, labels = make_moons(count, noise=0.04, random_state=0)
    features = torch.tensor(np.c_[points, np.full(count, 10)]).float()  # Far from the origin, cosine acts as distance.
    neighbours = nearest_neighbours(features)
    assert not (neighbours == torch.arange(count)[:, None]).any()
    assert mark_correct(spectral_partition(neighbours, 2, seed=0).numpy(), labels).mean() > 0.99
    assert mark_correct(k_means(features, 2, seed=0).numpy(), labels).mean() < 0.9


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=40))
@example([(2, 1)] * 3)
@example([(0, 0), (1, 1), (2, 2)])
@example([(0, 0), (0, 1), (0, 2)])
def test_nmi_and_ari_are_scikit_learns(pairs):
    for repeats in (1, 20_000):  # Products of pair counts then pass 64 bits.
        clusters, labels = np.tile(np.array(pairs).T, repeats)
        assert nmi(clusters, labels) == pytest.approx(normalized_mutual_info_score(labels, clusters), abs=1e-9)
        assert ari(clusters, labels) == pytest.approx(adjusted_rand_score(labels, clusters), abs=1e-9)
