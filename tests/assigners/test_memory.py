"""The memory that regroups, on planted kinds."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from fbcc import BadInput, ContinualClusterer
from fbcc.assigners.memory import upkeep
from fbcc.assigners.memory.constraints import match_labels
from fbcc.model.prediction import predict_inputs
from tests.planted import picture

WIDTH = 128


class World:
    """Well separated kinds. `shared` adds a direction that all have in common, as real encoders do."""

    def __init__(self, seed=0, shared=0.0):
        self.random = np.random.default_rng(seed)
        self.centres = self.random.normal(size=(40, WIDTH)) + shared * self.random.normal(size=WIDTH)

    def draw(self, counts):
        kinds = np.repeat(list(counts), list(counts.values()))
        return (self.centres[kinds] + 0.6 * self.random.normal(size=(len(kinds), WIDTH))).astype("f4")

    def turn(self, kind, start, degrees):
        """Put a kind so far from another's centre."""
        angle = np.radians(degrees)
        self.centres[kind] = np.cos(angle) * start + np.sin(angle) * self.centres[-1]

    def clusters(self, model, kinds):
        """The one that takes at least nine in ten new images of each kind, or None."""
        counts = [np.bincount(model.predict(self.draw({kind: 30}))) for kind in kinds]
        return [int(each.argmax()) if each.max() >= 27 else None for each in counts]

    def tells_apart(self, model, kinds):
        found = self.clusters(model, kinds)
        return None not in found and len(set(found)) == len(found) == len(model.names_)


def each(count, kinds=range(4)):
    return dict.fromkeys(kinds, count)


def new_model(**settings):
    return ContinualClusterer(preset="embeddings", settings=settings)


def sizes(model):
    return {cluster["cluster"]: cluster["images"] for cluster in model.info()["clusters"]}


@pytest.mark.parametrize(("frames", "noise", "shared"), [(5, 0.15, 0), (5, 0.15, 3), (20, 0.1, 1), (50, 0, 0)])
def test_repeated_pictures_change_no_cluster(frames, noise, shared):
    world = World(shared=shared)
    shots = world.draw(each(15))
    model = new_model().fit(np.repeat(shots, frames, axis=0) + noise * world.random.normal(size=(60 * frames, WIDTH)))
    assert world.tells_apart(model, range(4)) and set(sizes(model).values()) == {15 * frames}


def test_a_later_burst_is_one_picture_and_a_few_tight_kinds_are_no_bursts():
    world = World(shared=1)
    model = new_model().fit(world.draw(each(30)))
    for kind in (0, 9):
        model.partial_fit(world.draw({kind: 1}) + 0.1 * world.random.normal(size=(12, WIDTH)))
    assert sorted(sizes(model).values()) == [30, 30, 30, 42]

    def tight(kinds):
        return np.repeat(world.centres[kinds], 12, axis=0) + 0.1 * world.random.normal(size=(12 * len(kinds), WIDTH))

    assert sorted(sizes(new_model().fit(tight([0, 1, 2, 3])).partial_fit(tight([0, 5]))).values()) == [12] * 4 + [24]


@pytest.mark.parametrize("counts", [[400, 20, 8, 4], [300, 300, 5], [60] * 3 + [4] * 8, [3, 3], [200]], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_unequal_kinds_are_found_with_their_count_and_without(counts, seed):
    world = World(seed, shared=seed)
    rows, truth = world.draw(dict(enumerate(counts))), np.repeat(range(len(counts)), counts)
    for told in ({}, {"n_clusters": len(counts)}, {"n_new": len(counts)}):
        assert adjusted_rand_score(truth, new_model().partial_fit(rows, **told).labels_) == 1, told


@pytest.mark.parametrize("named", [False, True])
def test_a_kind_that_arrives_one_image_at_a_time_gets_a_cluster(named):
    world = World()
    model = new_model().fit(world.draw(each(40)))
    for number in range(4 * named):
        model.name(number, f"kind {number}")
    before = world.clusters(model, range(4))
    for _ in range(6):
        model.partial_fit(world.draw({5: 1}))
    assert world.clusters(model, [0, 1, 2, 3, 5]) == [*before, 4] and sizes(model)[4] == 6


def test_an_early_mistake_is_mended_and_the_number_follows_the_greater_part():
    world = World()
    world.turn(1, world.centres[0], 35)
    model = new_model(**{"clustering.fineness": 0.2}).fit(world.draw({0: 40, 1: 15, 2: 30}))
    mixed, also, other = world.clusters(model, range(3))
    assert mixed == also != other
    model.settings = {"clustering.fineness": 1}
    model.partial_fit(world.draw({1: 40}))
    assert world.clusters(model, range(3)) == [mixed, 2, other]
    assert model.model_.table.moves == ((mixed, 2, 15),) and sizes(model) == {mixed: 40, other: 30, 2: 55}


def test_a_kind_that_changes_slowly_keeps_its_name_and_a_similar_one_gets_its_own():
    world = World()
    model, start = new_model().fit(world.draw(each(40))), world.centres[0].copy()
    (named,) = world.clusters(model, [0])
    model.name(named, "sapling")
    for step in range(1, 11):
        world.turn(0, start, 7 * step)
        model.partial_fit(world.draw({0: 30, 1: 30}))
    assert world.clusters(model, [0]) == [named] and len(model.names_) == 4

    world.centres[7] = 0.8 * world.centres[0] + 0.6 * world.centres[20]
    assert world.clusters(model.partial_fit(world.draw({7: 30, 0: 30})), [0, 7]) == [named, 4]


def test_what_a_user_did_outlasts_learning_and_regrouping():
    world = World()
    model = new_model().fit(world.draw(each(40, range(6))))
    a, b, c, d, e, _ = world.clusters(model, range(6))
    model.merge(a, b).drop(c).split(d).name(e, "e").correct(world.draw({8: 10}), ["e"] * 10)
    numbers = set(model.names_)
    for change in (lambda: model.partial_fit(world.draw(each(30, [0, 1, 3, 4, 8]))), model.regroup):
        change()
        assert set(model.names_) == numbers and world.clusters(model, [0, 1, 4, 8]) == [a, a, e, e]
    with pytest.raises(BadInput, match=r"from 4 to \d+ clusters, and not 3. The 4 that you named"):
        model.regroup(3)


def test_two_named_halves_of_one_kind_are_never_joined():
    world = World()
    model = new_model().partial_fit(world.draw({0: 60}), n_clusters=2).partial_fit(world.draw({1: 30}), n_clusters=1)
    assert len(model.regroup().names_) == 2
    model.undo().name(0, "left").name(1, "right").partial_fit(world.draw({0: 60, 1: 9})).regroup()
    assert model.names_ == {0: "left", 1: "right", 2: None} and min(sizes(model).values()) > 10


def test_a_split_needs_no_image_and_the_largest_piece_keeps_the_name(tmp_path):
    world = World()
    model = ContinualClusterer(1, "embeddings").fit(world.draw({0: 20, 1: 50, 2: 8})).name(0, "fruit")
    model.save(tmp_path)
    model = ContinualClusterer.load(tmp_path).split("fruit", into=3)
    assert world.clusters(model, [1, 0, 2]) == [0, 1, 2] and model.names_ == {0: "fruit", 1: None, 2: None}
    assert sizes(model) == {0: 50, 1: 20, 2: 8}
    before = model.info()
    for wrong, cause in ((9, "holds only . group"), (1, "at least 2")):
        with pytest.raises(BadInput, match=cause):
            model.split(2, wrong)
    assert model.info() == before


def test_regrouping_gives_the_count_that_it_is_told():
    world = World()
    model = ContinualClusterer(2, "embeddings").fit(world.draw(each(20, range(5))))
    assert world.tells_apart(model.regroup(5), range(5))
    assert [len(model.regroup(count).names_) for count in (1, 9)] == [1, 9]
    assert world.tells_apart(model.regroup(), range(5)) and sum(sizes(model).values()) == 100
    with pytest.raises(BadInput, match="from 1 to 40 clusters, and not 41"):
        model.regroup(41)


def test_a_model_that_trains_has_no_memory_to_regroup():
    model = ContinualClusterer(2, "digits", {"method.name": "pixels"}).fit([picture(n % 2, n) for n in range(20)])
    for change in (model.regroup, lambda: model.split(0)):
        with pytest.raises(BadInput, match="only a model with a frozen teacher"):
            change()


def test_the_memory_is_capped_and_its_covariance_is_that_of_its_clusters(monkeypatch):
    monkeypatch.setattr(upkeep, "MAX_CELLS", 30)
    world, model, batches = World(), new_model(), []
    for step in range(8):
        batches.append(world.draw(each(12, range(step // 2, step // 2 + 3))))
        model.partial_fit(batches[-1])
    assigner, rows = model.model_.assigner, np.concatenate(batches)
    assert len(assigner.cells.read()) == 30 and len(assigner.parts) <= 8
    assert world.tells_apart(model, range(6)) and sum(sizes(model).values()) == len(rows)

    found, rows = model.predict(rows), rows / np.linalg.norm(rows, axis=1, keepdims=True)
    offsets = rows - np.stack([rows[found == cluster].mean(axis=0) for cluster in found])
    expected = torch.tensor(offsets.T @ offsets / len(rows), dtype=torch.float64)
    torch.testing.assert_close(assigner.density.covariance(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kinds", [4, 12])
def test_confidence_is_near_the_accuracy_when_a_given_count_splits_or_joins_kinds(kinds):
    random = np.random.default_rng(0)
    labels = np.repeat(range(kinds), 480 // kinds)
    rows = np.eye(32)[labels] + random.normal(0, 0.1, (len(labels), 32))
    model = new_model().partial_fit(rows[::2], n_clusters=8)
    confidence = model.predict_proba(rows[1::2]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(rows[1::2], labels[1::2]), abs=0.1)


def test_one_correction_stays_local():
    world = World(shared=1)
    model = new_model().fit(world.draw(each(40)))
    probes = world.draw(each(50) | {9: 20})
    before = predict_inputs(model.model_, probes)
    model.correct(odd := world.draw({0: 1}), ["garlic"])
    after = predict_inputs(model.model_, probes)
    assert model.names_[int(model.predict(odd)[0])] == "garlic"
    assert [each.cluster for each in after[:200]] == [each.cluster for each in before[:200]]
    assert [each.unfamiliar for each in after] == [each.unfamiliar for each in before]
    assert min(each.confidence for each in after[:200]) > 0.8


@pytest.mark.slow
def test_an_export_holds_nothing_of_a_lone_image(tmp_path):
    world = World()
    lone = world.draw({9: 1})
    model = new_model().fit(world.draw(each(30))).partial_fit(lone)
    lone = lone[0] / np.linalg.norm(lone)
    assert (model.model_.assigner.cells.read().means @ lone).max() > 0.999
    model.export(tmp_path / "m.onnx")
    tables = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "m.onnx").graph.initializer)
    rows = np.concatenate([table.reshape(-1, WIDTH) for table in tables if table.shape[-1:] == (WIDTH,)])
    assert (rows @ lone / np.maximum(np.linalg.norm(rows, axis=1), 1e-9)).max() < 0.5


@given(st.lists(st.tuples(st.integers(-1, 4), st.integers(-1, 4)), min_size=1, max_size=30))
def test_a_number_goes_to_one_group_at_most_and_only_with_the_greatest_part(pairs):
    before, after = np.array(pairs).T
    found = match_labels(before, after, np.ones(len(pairs)))
    assert len(set(found.values())) == len(found)
    for new, old in found.items():
        shares = np.bincount(after[(before == old) & (after >= 0)])
        assert shares[new] == shares.max()


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=8), min_size=1, max_size=3), st.booleans())
def test_any_small_batches_leave_a_model_that_predicts(batches, are_copies):
    world, model = World(), new_model()
    for kinds in batches:
        model.partial_fit(world.centres[kinds] + (not are_copies) * world.random.normal(0, 0.6, (len(kinds), WIDTH)))
    probabilities = model.regroup().predict_proba(world.centres)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
