"""What corrections may and may not change, on real handwritten digits, for every assigner that takes them."""

import copy
import re
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from fbcc import ContinualClusterer
from fbcc.model.trimming import trim_for_prediction
from tests.planted import points

BRIEF = {"train.epochs": 3}
SETTINGS = {
    "memory": ("embeddings", {}),
    "gaussians": (
        "embeddings",
        {"method.name": "fbcc", "method.student": "tiny", "method.assignment": "gaussians"} | BRIEF,
    ),
    "experts": ("digits", {"method.name": "pixels"}),
    "carried": ("digits", {"method.assignment": "carried"} | BRIEF),
}


@cache
def learn_coarsely(assigner):
    """A model that has learned 8 digits with too few clusters, with its inputs and their digits."""
    preset, overrides = SETTINGS[assigner]
    digits = load_digits()
    chosen = np.concatenate([np.flatnonzero(digits.target == digit)[:30] for digit in range(8)])
    inputs = digits.data[chosen] if preset == "embeddings" else digits.images[chosen] / 16
    model = ContinualClusterer(3, preset, overrides).fit(inputs[:120]).partial_fit(inputs[120:])
    return model, inputs, digits.target[chosen]


def describe(model, inputs):
    """Each input's cluster by its name, its confidence, and the clusters' sizes."""
    names = np.array([model.names_[number] or str(number) for number in model.predict(inputs)])
    sizes = {cluster["name"] or cluster["cluster"]: cluster["images"] for cluster in model.info()["clusters"]}
    return names, model.predict_proba(inputs).max(axis=1), sizes


@pytest.mark.parametrize("assigner", SETTINGS)
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), rounds=st.integers(2, 4))
def test_rounds_and_order_make_no_difference_and_other_kinds_are_left_alone(assigner, seed, rounds):
    original, inputs, digits = learn_coarsely(assigner)
    rng = np.random.default_rng(seed)
    kinds = rng.choice(8, 2, replace=False)
    moved = rng.permutation(np.flatnonzero(np.isin(digits, kinds)))[: rng.integers(8, 40)]
    names = np.array([f"digit {digit}" for digit in digits])

    at_once = copy.copy(original).correct(inputs[moved], names[moved])
    in_rounds = copy.copy(original).correct(inputs[moved[:2]], ["a slip"] * 2)
    for some in np.array_split(rng.permutation(moved), rounds):
        in_rounds.correct(inputs[some], names[some])
    (found, confidence, sizes), again = describe(at_once, inputs), describe(in_rounds, inputs)
    assert (found == again[0]).all() and confidence == pytest.approx(again[1], abs=1e-3) and sizes == again[2]
    assert (found[moved] == names[moved]).all() and sum(sizes.values()) == len(inputs)

    before, confidence_before, _ = describe(original, inputs)
    others = ~np.isin(digits, kinds)
    assert (found != before)[others].mean() <= 0.03
    assert np.quantile((confidence_before - confidence)[others], 0.9) < 0.05


@pytest.mark.parametrize("assigner", SETTINGS)
def test_placed_images_stay_through_storing_learning_and_undoing(assigner, tmp_path):
    original, inputs, _ = learn_coarsely(assigner)
    placed, names = inputs[::12], [f"odd {row % 3}" for row in range(20)]  # No rule could group these.
    copy.copy(original).correct(placed[:10], names[:10]).save(tmp_path)
    model = ContinualClusterer.load(tmp_path).correct(placed[10:], names[10:])
    probabilities = model.predict_proba(inputs)
    digits = load_digits()
    nines = digits.data if inputs.ndim == 2 else digits.images / 16
    model.partial_fit(nines[digits.target >= 8][:60], n_clusters=2).save(tmp_path)
    later = ContinualClusterer.load(tmp_path)
    assert describe(later, placed)[0].tolist() == names
    if assigner != "carried":  # It keeps only its last change.
        assert (later.undo().predict_proba(inputs) == probabilities).all()


def test_it_says_how_many_remembered_images_changed_cluster():
    model = ContinualClusterer(1, "embeddings").fit(points([0, 1], 50)).correct(points([1], 5, seed=1), ["b"] * 5)
    assert re.search(r"about (\d+) remembered", model.info()["history"][-1]["detail"])[1] == "50"


def test_what_is_shipped_holds_no_example():
    model = ContinualClusterer(1, "embeddings").fit(points([0, 1])).correct(points([1], 5, seed=1), ["b"] * 5)
    trimmed = trim_for_prediction(model.model_)
    assert not trimmed.to_record()["examples"] and "assigner.density.examples" not in trimmed.state_dict()


@pytest.mark.parametrize("alike", ["green\xa0melon", " Green  melon", "green\u200b melon\ufeff", "green\u202fmelon"])
def test_names_that_look_alike_are_one_name(alike):
    model = ContinualClusterer(2, "embeddings").fit(points([0, 1])).name(0, "green melon")
    assert model.correct(points([5], 1), [alike]).names_ == {0: "green melon", 1: None}
