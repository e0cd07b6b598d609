"""What is particular to each supervised method. A step's losses are checked on the step's own views."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, normalize

from fbcc import BadInput
from fbcc.assigners.alignment import Alignment
from fbcc.config.layers import load_preset
from fbcc.data.augment import AugmentSettings
from fbcc.data.images.shape import Shape
from fbcc.data.pixels import TaskPixels
from fbcc.losses import supervised as losses
from fbcc.methods.fnc2 import FNC2Settings
from fbcc.methods.gcr import match_gradients
from fbcc.methods.icarl import herd
from fbcc.methods.memories import Exemplars
from fbcc.runs import checks
from fbcc.runs.config import make_config
from fbcc.training.events import EpochDone
from fbcc.training.summary import summarise
from tests.losses.test_supervised import literal_supcon
from tests.methods.test_rivals import in_task_2, step
from tests.methods.variants import ON_PIXELS
from tests.support import CPU, new_streams, stream_of, tiny, train, weights

QUICK = "method.probe_epochs=1"


def unit(outputs):
    return normalize(outputs.flatten(0, 1), dim=1)


@pytest.mark.parametrize("name", ON_PIXELS)
def test_only_supervised_methods_get_labels(name):
    config = tiny(f"method.name={name}", "data.tasks=[[7,3],[0,9]]")
    tasks = stream_of(config).tasks
    if config.method.supervised:
        assert [name for task in tasks for name in task.classes] == list("7309")
        assert {label for task in tasks for label in task.labels} == {0, 1, 2, 3}
    else:
        assert all(task.labels is None and not task.classes for task in tasks)


def test_fnc2s_step():
    trainer, batch = in_task_2("method.name=fnc2", "method.buffer=30", "method.temperature=0.5", QUICK)
    was, terms = step(trainer, batch)
    z, labels = unit(was.projector(was.encoder(batch.views()))), batch.labels.repeat(2)
    u, past, seen = normalize(was.predictor(z), dim=1), unit(was.past(batch.views())), was.prototypes[:4]
    assert 0 < batch.is_replayed.sum() < 8 and torch.equal(batch.is_replayed, batch.labels < 2)
    contrast = losses.focal_contrast(z, labels, seen, 2, 0.5, was.settings.gamma)[labels >= 2].sum() / 16 * 0.5 / 0.07
    ird = losses.instance_relation_loss(u, past, 0.2, was.settings.kappa_past)
    expected = {"fnc2": contrast, "ird": ird, "sprd": losses.prototype_relation_loss(u, past, seen, 0.2, 0.1)}
    assert terms == pytest.approx({name: float(value) for name, value in expected.items()}, rel=1e-4)


@pytest.mark.parametrize(
    ("stability", "expected"), [("hsd", [0, 0, 0.01, 0.5, 0.5]), ("ird", [0] * 5), ("sprd", [1] * 5)]
)
def test_the_alpha_schedule(stability, expected):
    settings = FNC2Settings(stability=stability)
    assert [settings.alpha(epoch, 100) for epoch in (1, 30, 31, 80, 100)] == pytest.approx(expected)


def test_alpha_weighs_the_two_distillations():
    trainer, _ = in_task_2("method.name=fnc2", "method.distillation=2", QUICK)
    given_weights = {}
    trainer.learners["network"].minimise = lambda **terms: given_weights.update({k: v[0] for k, v in terms.items()})
    trainer.step(next(trainer.inputs.iter_batches(1, 8, epochs=2)))
    assert given_weights == pytest.approx({"fnc2": 1, "ird": 2 * 0.8, "sprd": 2 * 0.2})  # In epoch 1 of 2.


def test_fnc2s_first_task_does_not_depend_on_its_distillation(tmp_path):
    changed = ["stability=sprd", "distillation=3", "predictor=false", "kappa=1", "kappa_past=1", "zeta=1"]
    changed += ["zeta_past=1", "alpha_start=0", "alpha_stop=0.1"]
    configs = [tiny("method.name=fnc2", QUICK, *(f"method.{word}" for word in words)) for words in ([], changed)]
    assert configs[0].prefix_settings(1) == configs[1].prefix_settings(1) and configs[0].prefix_settings(2) != configs[
        1
    ].prefix_settings(2)
    assert len(configs[0].prefix_settings(2)) - len(configs[0].prefix_settings(1)) == len(changed)
    for index, words in enumerate(([], changed)):
        train(tmp_path / str(index), "method.name=fnc2", QUICK, *(f"method.{word}" for word in words), last_task=1)
    assert weights(tmp_path / "0") == weights(tmp_path / "1")


@pytest.mark.parametrize(
    ("words", "expected"),
    [([], (30, 0, 30)), (["method.buffer=12"], (30, 12, 30)), (["method.prediction=prototypes"], (0, 0, 0))],
)
def test_both_buffers_are_reported(tmp_path, words, expected):
    stored = summarise(train(tmp_path, "method.name=fnc2", "method.probe_buffer=30", QUICK, *words))["stored"]
    assert (stored["images"], stored["training_images"], stored["probe_images"]) == expected


def test_alignment_follows_a_drift_that_it_sees_only_in_new_images():
    torch.manual_seed(0)
    old, new, turn = torch.randn(200, 6), torch.randn(200, 6), torch.linalg.qr(torch.randn(6, 6)).Q
    prototypes, weights = losses.random_simplex(4, 3), torch.ones(200)
    old_targets, new_targets = prototypes[(old[:, 0] > 0).long()], prototypes[2 + (new[:, 1] > 0).long()]
    followed, stale, with_images = Alignment(6, 3), Alignment(6, 3), Alignment(6, 3)
    for each in (followed, stale):
        each.learn([(old, old_targets, weights)])
    followed.follow([(new[:50], new[:50] @ turn), (new[50:], new[50:] @ turn)])
    with_images.learn([(old @ turn, old_targets, weights)])
    for each in (followed, stale, with_images):
        each.learn([(new @ turn, new_targets, weights)])
    assert (
        (followed.weight - with_images.weight).abs().max() < 0.03 < (stale.weight - with_images.weight).abs().max() / 10
    )


def test_nearest_prototype_keeps_old_classes_and_learns_new_ones(tmp_path):
    history = train(tmp_path, "method.name=fnc2", "method.prediction=prototypes", "data.per_class=50")
    assert min(summarise(history)["scores"]["class_il"]["by_task"]) > 0.6


def test_training_never_sees_the_probes_images():
    trainer, _ = in_task_2("method.name=fnc2", QUICK)
    assert len(trainer.method.get_kept_images().images) == 32
    assert all((batch.labels >= 2).all() for batch in trainer.inputs.iter_batches(1, 8))


def test_cila_weighs_distillation_by_earlier_losses_and_so_differs_from_co2l(tmp_path):
    history = train(tmp_path / "cila", "method.name=cila", "data.tasks=[2,2,2,2]", QUICK)
    epochs = {t: [e.losses for e in history if isinstance(e, EpochDone) and e.task == t] for t in (2, 3, 4)}
    ird, contrast = ([np.mean([each[term] for each in epochs[t]]) for t in (2, 3)] for term in ("ird", "supcon"))
    factor = tiny("method.name=cila").method.temperature / 0.07
    expected = [1, *(2 * np.cumsum(ird) / np.cumsum(contrast) * factor)]
    assert [epochs[task][0]["lambda"] for task in epochs] == pytest.approx(expected, rel=1e-4) and expected[1] > 1.1
    plain = train(tmp_path / "co2l", "method.name=co2l", "data.tasks=[2,2,2,2]", QUICK)
    assert plain[-2].losses["ird"] != history[-2].losses["ird"] and plain[4].losses["ird"] == history[4].losses["ird"]


def test_icarls_step_and_means():
    trainer, batch = in_task_2("method.name=icarl", "method.buffer=21")
    assert Counter(trainer.method.get_replay_images().labels.tolist()) == {0: 10, 1: 10}
    was, terms = step(trainer, batch)
    ours, past = (network(batch.weak_view())[0].sigmoid() for network in (lambda x: was.head(was.encoder(x)), was.past))
    total = 0
    for row, label in enumerate(batch.labels):
        for c in range(4):
            target = past[row, c] if c < 2 else float(c == label)
            total -= target * ours[row, c].log() + (1 - target) * (1 - ours[row, c]).log()
    assert terms["classification"] == pytest.approx(float(total) / 32, rel=1e-4)

    trainer.finish()
    method, before = trainer.method.requires_grad_(False), was.get_replay_images()
    images, labels = method.get_replay_images()
    assert Counter(labels.tolist()) == dict.fromkeys(range(4), 5)
    assert torch.equal(images[labels == 1], before.images[before.labels == 1][:5])
    mean = normalize(method.encoder(images[labels == 3] / 255), dim=1).mean(dim=0)
    torch.testing.assert_close(trainer.model.assigner.means[3], mean / mean.norm())


def test_herding():
    assert herd(torch.tensor([[0.0], [10], [4], [7], [3]]), 4) == [2, 3, 4, 1]


def test_ders_step():
    trainer, batch = in_task_2("method.name=der", "method.label_replay=0.5")
    was, terms = step(trainer, batch)
    random = batch.make_rng("replay")
    first, second = was.reservoir.draw(8, random), was.reservoir.draw(8, random)
    views = [
        batch,
        batch.with_images(first["images"], "logit_replay"),
        batch.with_images(second["images"], "label_replay"),
    ]
    own, by_logits, by_label = (was.head(was.encoder(each.weak_view()[0])) for each in views)
    expected = [cross_entropy(own, batch.labels), ((by_logits - first["logits"]) ** 2).mean()]
    expected.append(cross_entropy(by_label, second["labels"]))
    assert list(terms.values()) == pytest.approx(list(map(float, expected)), rel=1e-4)
    stored = trainer.method.reservoir.items()
    torch.testing.assert_close(stored["logits"][-8:], own)
    assert torch.equal(stored["images"][-8:], batch.images) and torch.equal(stored["labels"][-8:], batch.labels)


def test_gcrs_step_gradients_and_shares():
    trainer, batch = in_task_2(
        "method.name=gcr", "method.buffer=13", "method.contrast_replay=1", "method.max_classes=6"
    )
    was, terms = step(trainer, batch)
    random = batch.make_rng("replay")
    for term in ("logit_replay", "label_replay", "contrast_replay"):
        draw = was._draw(8, random)
        drawn, labels = batch.with_images(draw["images"], term), draw["labels"]
        logits = was.head(was.encoder(drawn.views() if term == "contrast_replay" else drawn.weak_view()))
        if term == "contrast_replay":
            each = torch.tensor(list(literal_supcon(unit(logits), unit(logits), labels.repeat(2), 0.07)))
            each = each[:8] + each[8:]
        elif term == "logit_replay":
            each = ((logits[0] - draw["logits"]) ** 2).mean(dim=1)
        else:
            each = -logits[0].log_softmax(dim=1)[range(8), labels]
        assert terms[term] == pytest.approx(float((draw["weights"] * each).sum() / draw["weights"].sum()), rel=1e-4)

    method, gradients = trainer.method.eval(), []
    items = method.coreset.items()
    for image, label, stored, weight in zip(*items.values(), strict=True):
        logits = method.head(method.encoder(image[None] / 255))[0]
        loss = weight * (0.5 * cross_entropy(logits, label) + 0.1 * ((logits - stored) ** 2).mean())
        gradients.append(torch.cat([part.flatten() for part in torch.autograd.grad(loss, method.head.parameters())]))
    gradients = torch.stack(gradients).double()
    torch.testing.assert_close(method._compute_gradient_products(items), gradients @ gradients.T, rtol=1e-3, atol=1e-6)
    for epoch in range(2, 6):  # Until it gets enough images right to fill its pool.
        trainer.run_epoch(epoch)
    trainer.finish()
    assert Counter((method.coreset.items()["labels"] // 2).tolist()) == {0: 6, 1: 7} and not method.pool.held


def test_a_coreset_stands_for_all_gradients():
    gradients = 10 * torch.eye(3, dtype=torch.float64).repeat_interleave(torch.tensor([5, 3, 1]), dim=0)
    rows, shares = match_gradients(gradients @ gradients.T, 3)
    assert rows == [0, 5, 8] and shares.tolist() == pytest.approx([count * 100 / 100.5 for count in (5, 3, 1)])
    rows, shares = match_gradients(gradients @ gradients.T, 7)
    assert len(set(rows)) == 7 and (shares >= 0).all()


def test_ocdnets_step():
    trainer, batch = in_task_2("method.name=ocdnet", "method.momentum=0.75", "method.update_chance=1")
    was, terms = step(trainer, batch)
    random = batch.make_rng("replay")
    draw = was.reservoir.draw(8, random)
    turns, old = torch.tensor(random.permutation(16) % 4), draw["labels"]
    new_views, old_views = (
        batch.weak_and_rotated_views(turns[:8]),
        batch.with_images(draw["images"]).weak_and_rotated_views(turns[8:]),
    )
    features = was.encoder(torch.cat([new_views[0], old_views[0], new_views[1], old_views[1]]))
    logits, z = was.head(features[:16]), normalize(was.projector(features), dim=1)
    teachers = was.teacher["encoder"](old_views[0])
    targets, teacher_z = was.teacher["head"](teachers), normalize(was.teacher["projector"](teachers), dim=1)
    expected = {
        "classification": cross_entropy(logits[:8], batch.labels),
        "label_replay": cross_entropy(logits[8:], old),
        "responses": (targets.softmax(dim=1)[range(8), old] * ((logits[8:] - targets) ** 2).mean(dim=1)).mean(),
        "relations": sum(literal_supcon(teacher_z, z[8:16], old, 0.07, itself=True)) / 8,
        "supcon": sum(literal_supcon(z, z, torch.cat([batch.labels, old]).repeat(2), 0.07)) / 32,
        "rotation": cross_entropy(was.rotation(features[16:]), turns),
    }
    assert terms == pytest.approx({name: float(value) for name, value in expected.items()}, rel=1e-3)
    now = trainer.method
    torch.testing.assert_close(now.teacher["head"].weight, 0.75 * was.teacher["head"].weight + 0.25 * now.head.weight)


@given(st.integers(0, 30), st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=3), min_size=1, max_size=3))
def test_exemplars_are_as_balanced_as_the_classes_allow(size, tasks):
    exemplars, sizes = Exemplars(size, Shape(1, 1)), []
    for counts in tasks:
        labels = np.repeat(range(len(sizes), len(sizes) + len(counts)), counts)
        sizes += counts
        images = TaskPixels(labels.astype(np.uint8).reshape(-1, 1, 1, 1), AugmentSettings(), CPU, 0, 1, labels)
        exemplars.admit(images, images.split_by_class())
    for first in (size, size // 2):
        images, labels = exemplars.get_images().take_first(first)
        held = labels.bincount(minlength=len(sizes)).tolist()
        assert images.flatten().tolist() == labels.tolist() and sum(held) == min(first, sum(sizes))
        assert all(count >= min(whole, max(held) - 1) for count, whole in zip(held, sizes, strict=True))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["method.name=fnc2", "method.embedding=4"], "6 classes need as many prototypes.* at most 5"),
        (["method.name=fnc2", "method.max_classes=5"], "6 classes do not fit"),
        (["method.name=der", "method.max_classes=5"], "6 classes do not fit"),
        (["method.name=icarl", "method.buffer=5"], "one for each of 6 classes"),
        (["method.name=co2l", "data.name=folder", "data.path=[a,b]", "data.clusters=2"], "co2l learns from labels"),
    ],
)
def test_refusals(words, message):
    with pytest.raises(BadInput, match=message):
        checks.check_run(tiny(*words), new_streams())


def test_a_method_brings_its_published_schedule_unless_one_is_given():
    def schedule(**changes):
        train = make_config(load_preset("seq-tiny-imagenet"), changes).train
        return train.epochs_in(1), train.epochs_in(2), train.batch_size

    assert schedule() == (500, 50, 512)
    assert schedule(**{"method.name": "der"}) == (100, 100, 32)
    assert schedule(**{"method.name": "der", "train.epochs": 3}) == (3, 3, 32)
