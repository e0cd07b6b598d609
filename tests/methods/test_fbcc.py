from copy import deepcopy

import pytest
import torch
from torch.nn.functional import mse_loss, normalize

from fbcc.losses import contrastive as losses
from fbcc.networks.sizes import count_parameters
from tests.support import tiny, trainer_in_task, untrained_model

pytestmark = pytest.mark.usefixtures("few_drift_probes")


def in_task(number, *words):
    return trainer_in_task(number, tiny("data.tasks=[2,3,2,1,2]", *words))


def changed(before, method):
    names = [name.split(".") for name, value in method.state_dict().items() if not torch.equal(value, before[name])]
    return {".".join(name[:2]) if name[0] == "heads" else name[0] for name in names}


def test_each_phase_changes_its_own_modules_and_no_others():
    trainer = in_task(3)
    method, student = trainer.method.train(), trainer.learners["student"]
    start, between, run_student = deepcopy(method.state_dict()), {}, student.module

    def spy(views):
        between.update(deepcopy(method.state_dict()))
        assert changed(start, method) == {"teacher", "cluster_layer", "heads.2", "projector", "predictors"}
        return run_student(views)

    student.module = spy
    method.step(next(trainer.inputs.iter_batches(1, 16)), trainer.learners)
    assert changed(between, method) == {"student"}


def test_a_step_minimises_the_weighted_sum_of_the_papers_terms():
    scale = {
        "contrastive": 0.5,
        "distillation": 2,
        "clustering": 3,
        "entropy": 0.25,
        "student_features": 4,
        "student_contrastive": 1.5,
    }
    trainer = in_task(3, *(f"method.weights.{name}={weight}" for name, weight in scale.items()))
    method, batch = trainer.method.train(), next(trainer.inputs.iter_batches(1, 16))
    twin, form = deepcopy(method), losses.ContrastForm(0.5, True)
    method.step(batch, trainer.learners)

    h = twin.teacher(batch.views())
    z, p = twin.projector(h), twin.heads[-1](twin.cluster_layer(h)).softmax(dim=2)
    old = [
        losses.distillation_loss(g(z), student(batch.views()), form)
        for g, student in zip(twin.predictors, twin.past, strict=True)
    ]
    prototypes = twin.prototypes[:5][twin.prototypes[:5].any(dim=1)]
    forward = 0.5 * losses.instance_contrast(z, prototypes, form) + 2 * (old[0] + old[1]) / 2
    forward += 3 * losses.cluster_contrast(p, losses.ContrastForm(1, True)) - 0.25 * losses.entropy(p)
    s = twin.student(batch.views())
    backward = 4 * mse_loss(s, h.detach()) + 1.5 * losses.distillation_loss(method.projector(s), z, form)
    for loss, name in ((forward, "teacher"), (backward, "student")):
        expected = torch.autograd.grad(loss, list(getattr(twin, name).parameters()))
        torch.testing.assert_close(
            [each.grad for each in getattr(method, name).parameters()], list(expected), atol=1e-5, rtol=1e-4
        )


@pytest.mark.parametrize("most", [2, 3, 9])
def test_at_most_m_students_are_held(most):
    config = tiny(f"method.students={most}", "method.assignment=heads")
    method = untrained_model(config).method
    for task in range(1, 6):
        method.start_task(2)
        assert len(method.past) == len(method.predictors) == min(task, most) - 1
        assert method.count_parameters_by_role()["students"] == min(task, most) * count_parameters(method.student)
        assert sum(method.count_parameters_by_role().values()) == count_parameters(method) + method.prototypes.numel()


def test_the_window_holds_the_newest_students_and_the_next_starts_from_the_last():
    trainer = in_task(3)
    trainer.run_epoch(1)
    method = trainer.method
    second, third, projector = method.past[1], deepcopy(method.student.state_dict()), method.projector
    method.start_task(2)
    assert method.past[0] is second and method.past[1][1] is projector is not method.projector
    torch.testing.assert_close(method.past[1][0].state_dict(), third)
    torch.testing.assert_close(method.student.state_dict(), third)


def test_prototypes_follow_equation_7_and_an_empty_cluster_has_none():
    trainer = in_task(2)
    trainer.run_epoch(1)
    method = trainer.method
    with torch.no_grad():
        method.heads[-1].bias[2] = -1e4
        trainer.finish()
        (views,) = trainer.inputs.views()
        h = method.teacher(views)
        chosen, z = method.heads[-1](method.cluster_layer(h)).argmax(dim=2), normalize(method.projector(h), dim=2)
    for cluster in range(3):
        sure = (chosen == cluster).all(dim=0)
        expected = normalize(z[:, sure].mean(dim=(0, 1)), dim=0) if sure.any() else torch.zeros(128)
        torch.testing.assert_close(method.prototypes[2 + cluster], expected)
    method.start_task(2)
    method.phases()
    assert method.negatives.norm(dim=1).tolist() == pytest.approx([1] * int(method.prototypes.any(dim=1).sum()))


def test_the_papers_ablations():
    full, without_prototypes = (in_task(2, f"method.prototypes={on}") for on in ("true", "false"))
    assert without_prototypes.run_epoch(1).losses["contrastive"] < full.run_epoch(1).losses["contrastive"]

    undistilled = in_task(2, "method.weights.distillation=0", "method.assignment=heads")
    assert "distillation" not in undistilled.run_epoch(1).losses and not undistilled.method.past

    copied = in_task(3, "method.distill_from=teacher", "method.assignment=heads")
    (frozen,) = copied.method.past
    torch.testing.assert_close(frozen[0].state_dict(), copied.method.teacher.state_dict())
    assert set(copied.run_epoch(1).losses) == {"contrastive", "clustering", "entropy", "distillation"}
    assert copied.method.count_parameters_by_role()["students"] == 0


def test_old_heads_are_held_to_their_frozen_students_in_bounded_memory():
    trainer = in_task(4, "method.weights.old_heads=1")
    method, batch = trainer.method.train(), next(trainer.inputs.iter_batches(1, 16))
    twin, terms = deepcopy(method), []
    for (student, _), (layer, _), head in zip(twin.past, twin.old_heads, twin.heads[1:3], strict=True):
        target = head(layer(student(batch.views()))).softmax(dim=2)
        today = head(twin.cluster_layer(twin.teacher(batch.views()))).softmax(dim=2)
        terms.append(-(target * today.log()).sum(dim=2).mean())
    before = deepcopy(method.state_dict())
    method.step(batch, trainer.learners)
    torch.testing.assert_close(trainer.learners["teacher"].losses["old_heads"], (terms[0] + terms[1]) / 2)
    assert not changed(before, method) & {"old_heads", "heads.1", "heads.2"}
