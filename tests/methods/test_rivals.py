"""What is particular to each rival. A step's losses are checked against the equations, on the step's own views."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from fbcc import BadInput
from fbcc.basics import seeds
from fbcc.clustering.partition import fit_k_means
from fbcc.data.images.shape import Shape
from fbcc.methods.memories import Queue, Reservoir
from fbcc.methods.settings import TrainedSettings
from fbcc.methods.stam import Layer, STAMSettings
from fbcc.training.summary import summarise
from tests.losses.test_self_supervised import barlow, cos, moco, self_distillation
from tests.support import tiny, train, trainer_in_task, training_images, untrained_model


def in_task_2(*words):
    """The trainer after an epoch of each task, and its next batch."""
    trainer = trainer_in_task(2, tiny("train.batch_size=8", *words))
    trainer.run_epoch(1)
    return trainer, next(trainer.inputs.iter_batches(2, 8, epochs=2))


def step(trainer, batch):
    """The method as it was before the step, and the step's losses."""
    before = deepcopy(trainer.method).requires_grad_(False)
    trainer.step(batch)
    return before, {name: float(loss) for name, loss in trainer.losses.items()}


def picks_own(anchors, targets, own, skip=lambda i: None, temperature=0.2):
    total = 0
    for i, anchor in enumerate(anchors):
        weights = {j: math.exp(cos(anchor, target) / temperature) for j, target in enumerate(targets) if j != skip(i)}
        total -= math.log(weights[own(i)] / sum(weights.values()))
    return total / len(anchors)


def mean_cos(first, second):
    return np.mean(list(map(cos, first.flatten(0, -2), second.flatten(0, -2))))


@pytest.mark.parametrize("base", ["simclr", "barlow", "byol"])
def test_cassle_follows_its_equations_and_leaves_the_past_alone(base):
    trainer, batch = in_task_2(
        "method.name=cassle", f"method.base={base}", "method.embedding=8", "method.temperature=0.2"
    )
    was, losses = step(trainer, batch)
    views = batch.views()
    z, w = was.projector(was.encoder(views)), was.past(views)
    g = was.predictor(z)
    if base == "simclr":
        z, w, g = (each.flatten(0, 1) for each in (z, w, g))
        own = picks_own(z, z, lambda i: (i + 8) % 16, skip=lambda i: i)
        past = (picks_own(g, w, lambda i: i) + picks_own(w, g, lambda i: i)) / 2
    elif base == "barlow":
        own, past = 0.1 * barlow(*z), 0.1 * (barlow(g[0], w[0]) + barlow(g[1], w[1])) / 2
    else:
        p, target = was.byol_predictor(z), was.byol_target(views)
        own, past = 2 - 2 * mean_cos(p[0], target[1]) + 2 - 2 * mean_cos(p[1], target[0]), 2 - 2 * mean_cos(g, w)
        assert not torch.equal(trainer.method.byol_target(views), target)
    assert losses == pytest.approx({base: own, "distillation": past}, rel=1e-3)
    torch.testing.assert_close(trainer.method.past.state_dict(), was.past.state_dict(), atol=0, rtol=0)


def test_cassle_without_distillation_is_fine_tuning():
    trainer, _ = in_task_2("method.name=cassle", "method.base=simclr", "method.distillation=0")
    assert list(trainer.losses) == ["simclr"] and trainer.method.count_parameters_by_role()["copies"] == 0


@pytest.mark.parametrize("base", ["simsiam", "barlow"])
def test_lump_learns_from_blends_with_its_reservoir(base):
    trainer, batch = in_task_2("method.name=lump", f"method.base={base}", "method.embedding=8", "method.mixup=5")
    was, losses = step(trainer, batch)
    random = batch.make_rng("mixup")
    share = random.beta(5, 5)
    z = was.projector(
        was.encoder(
            share * batch.views() + (1 - share) * batch.with_images(was.reservoir.draw(8, random)["images"]).views()
        )
    )
    p = was.predictor(z) if base == "simsiam" else None
    expected = barlow(*z) if p is None else -(mean_cos(p[0], z[1]) + mean_cos(p[1], z[0])) / 2
    assert losses == pytest.approx({base: expected}, rel=1e-3)
    assert trainer.method.reservoir.offered == was.reservoir.offered + 8


@pytest.mark.parametrize(("buffer", "held"), [(0, 0), (3, 3), (100, 100), (1000, 3 * 2 * 32)])
def test_lump_buffers_from_none_to_larger_than_the_stream(tmp_path, buffer, held):
    history = train(tmp_path, "method.name=lump", f"method.buffer={buffer}")
    assert summarise(history)["stored"]["images"] == held


def test_a_reservoir_holds_every_image_equally_often():
    held = np.zeros(40)
    for seed in range(500):
        reservoir, random = Reservoir(8, Shape(1, 1)), np.random.default_rng(seed)
        for images in torch.arange(40, dtype=torch.uint8).view(-1, 1, 1, 1).split(13):
            reservoir.offer(images, random)
        drawn = reservoir.draw(8, random)["images"].flatten().tolist()
        assert len(set(drawn)) == 8
        held[drawn] += 1
    assert np.abs(held / 500 - 8 / 40).max() < 0.06


@given(st.integers(1, 9), st.lists(st.integers(0, 12), min_size=1, max_size=4))
def test_a_queue_holds_the_newest_keys(size, pushes):
    queue = Queue(size, 2)
    everything = [queue.keys.clone(), *(torch.rand(count, 2) for count in pushes)]
    for keys in everything[1:]:
        queue.push(keys)
    assert torch.equal(queue.keys, torch.cat(everything)[-size:])


def test_ccl_follows_its_equations_and_fills_both_queues():
    trainer, batch = in_task_2("method.name=ccl", "method.momentum=0.9", "method.temperature=0.2")
    was, losses = step(trainer, batch)
    now, views, old = trainer.method, batch.views(), batch.is_replayed
    assert 1 < old.sum() < 8
    assert all(any(torch.equal(image, kept) for kept in was.get_replay_images().images) for image in batch.images[old])
    torch.testing.assert_close(now.key[1][0].weight, 0.9 * was.key[1][0].weight + 0.1 * was.projector[0].weight)

    plain = batch.images[old] / 255
    queries, plain_queries = was.projector(was.encoder(torch.cat([views[0], plain]))).split([8, len(plain)])
    keys = normalize(now.key(views[1]), dim=1)
    expected = {
        "contrastive": moco(queries, keys, was.queue.keys, 0.2),
        "old_contrast": moco(queries, keys, was.old_queue.keys, 0.2),
        "distillation": self_distillation(queries[old], plain_queries, was.past(views[0, old]), was.past(plain)),
    }
    assert losses == pytest.approx(expected, rel=1e-3)
    torch.testing.assert_close(now.queue.keys, torch.cat([was.queue.keys[8:], keys]))
    torch.testing.assert_close(now.old_queue.keys, torch.cat([was.old_queue.keys[old.sum() :], keys[old]]))
    now.finish_epoch(batch)
    torch.testing.assert_close(now.past[1][0].weight, 0.996 * was.past[1][0].weight + 0.004 * now.projector[0].weight)


@pytest.mark.parametrize("most", [0, 3, 1000])
def test_ccl_keeps_each_clusters_steadiest_images(most):
    trainer, _ = in_task_2("method.name=ccl", f"method.exemplars={most}")
    method, earlier = trainer.method, len(trainer.method.get_kept_images().images)
    trainer.finish()
    with torch.no_grad():
        plain, variance = method._measure_view_variance(trainer.inputs)
    assigned = fit_k_means(plain, 2, seeds.derive(0, 2), starts=10).labels_
    rows = [row for c in (0, 1) for row in sorted(np.flatnonzero(assigned == c), key=lambda row: variance[row])[:most]]
    assert np.array_equal(method.get_replay_images().images[earlier:], trainer.inputs.inputs[rows])


def test_cc_is_scored_on_the_clusters_that_hold_each_tasks_images(tmp_path):
    scores = summarise(train(tmp_path, "method.name=cc", "data.per_class=60", "train.epochs=12"))["scores"]
    assert scores["known"]["acc"] > 0.8 and scores["label_free"]["task_recall"] > 0.6
    assert scores["known"]["forgetting"] is None


def test_kmeans_predicts_the_nearest_centre_of_any_task():
    trainer = trainer_in_task(3, config := tiny("method.name=kmeans"))
    trainer.finish()
    pixels, centres = torch.tensor(training_images(config, 2)) / 255, trainer.model.assigner.centres
    scores = trainer.model(pixels).log_scores
    assert scores.argmax(dim=1).tolist() == [
        min(range(6), key=lambda k: (x.flatten() - centres[k]).norm()) for x in pixels
    ]
    torch.testing.assert_close(centres[2], pixels[scores[:, 2:4].argmax(dim=1) == 0].flatten(1).mean(dim=0))


def test_a_stam_layer_equals_a_loop_over_patches():
    settings = STAMSettings(short_term=20, matches=3, novelty=0.5)
    torch.manual_seed(0)
    layer, images = Layer(settings, 10, 1), torch.tensor(training_images(tiny(), 1)) / 255
    layer.initialise(images[:2])
    short, long, matches, last = list(layer.short.clone()), [], [0] * 20, [0] * 20
    novelties = 0
    for now, patches in enumerate(layer.extract_patches(images), 1):
        threshold, closest, novel = np.quantile(layer.window, 0.5), {}, []
        for patch in patches:
            distance, index = min((float((patch - centroid).norm()), i) for i, centroid in enumerate(short + long))
            if distance > threshold:
                novel.append(patch)
            elif index < 20 and distance < closest.get(index, (math.inf,))[0]:
                closest[index] = distance, patch
        for index, (_, patch) in closest.items():
            if matches[index] < 3:
                short[index] = 0.9 * short[index] + 0.1 * patch
            matches[index], last[index] = matches[index] + 1, now
            if matches[index] == 3:
                long.append(short[index])
        for index, patch in zip(sorted(set(range(20)) - set(closest), key=lambda i: (last[i], i)), novel, strict=False):
            short[index], matches[index], last[index] = patch, 0, now
            novelties += 1
        layer.learn(patches)
    assert novelties > 20 and len(long) == len(layer.long) > 10
    torch.testing.assert_close(layer.short, torch.stack(short))
    assert torch.cdist(layer.long.double(), torch.stack(long).double()).amin(dim=1).max() < 1e-4


def test_stam_refuses_patches_larger_than_the_image():
    with pytest.raises(BadInput, match=r"method.patches=\[40\] must lie between 2 and the images' side, 16"):
        untrained_model(tiny("method.name=stam", "method.patches=[40]"))


def test_the_learning_rate_warms_up_and_falls():
    settings = TrainedSettings(name="any", learning_rate=2, warm_up=0.2, schedule="cosine")
    assert [settings.learning_rate_at(at) for at in (0, 0.1, 0.2, 0.6, 1)] == pytest.approx([0.02, 1.01, 2, 1, 0])
    trainer, _ = in_task_2(
        "method.name=ccl", "method.learning_rate=0.002", "method.exemplars=0", "method.schedule=cosine"
    )
    assert trainer.learners["network"].optimiser.param_groups[0]["lr"] == pytest.approx(
        0.001 * (1 + math.cos(math.pi * 3 / 8))
    )
