import torch

from fbcc.clustering.gaussians import PooledGaussians
from fbcc.config.layers import load_preset
from fbcc.model import folder as model_folder
from fbcc.networks.encoder import extract_trunk
from fbcc.runs.config import make_config
from fbcc.training.summary import summarise
from tests.support import run_loop, scored_samples, stream_of, tiny, train, trainer_in_task, untrained_model

CARRIED = "method.assignment=carried"


def test_carrying_through_an_affine_drift_equals_refitting_on_the_old_images():
    torch.manual_seed(0)
    old, assigned = torch.randn(300, 5) @ torch.randn(5, 5), torch.arange(300) % 2
    old, probes, turn, shift = (
        old + 4 * assigned[:, None],
        3 * torch.randn(400, 5) - 1,
        torch.randn(5, 5),
        torch.randn(5),
    )
    carried, refitted = PooledGaussians(5, 0.03), PooledGaussians(5, 0.03)
    for density, features in ((carried, old), (refitted, old @ turn + shift)):
        density.grow(2)
        density.add(features, assigned, [0, 1])
    carried.carry(probes, probes @ turn + shift, pull=1e-7)
    torch.testing.assert_close(carried.state_dict(), refitted.state_dict(), atol=1e-3, rtol=1e-3)


def test_what_the_drift_leaves_unexplained_widens_the_covariance_and_unseen_directions_stay():
    torch.manual_seed(0)
    density, probes = PooledGaussians(3, 0), torch.randn(20_000, 3) * torch.tensor([1, 1, 0])
    density.grow(1)
    density.add(torch.randn(20_000, 3) + 5, torch.zeros(20_000, dtype=torch.long), [0])
    density.carry(probes, 2 * probes + torch.randn(20_000, 1) * torch.tensor([3, 0, 0]), pull=1e-3)
    torch.testing.assert_close(density.means[0], torch.tensor([10.0, 10, 5]), atol=0.3, rtol=0)
    torch.testing.assert_close(
        density.factor @ density.factor.T, torch.diag(torch.tensor([4.0 + 9, 4, 1])), atol=0.4, rtol=0
    )


def test_a_frozen_students_gaussians_are_exact_for_every_task_since_its_own():
    trainer = trainer_in_task(4, config := tiny(CARRIED, "data.tasks=[2,2,2,1]", "method.students=3"))
    trainer.finish()
    model, tasks = trainer.model, stream_of(config).tasks
    (student, _), density = model.method.past[0], model.assigner.anchored[0]
    for task, own in ((1, slice(2, 4)), (2, slice(4, 6)), (3, slice(6, 7))):
        mean = extract_trunk(student)(torch.tensor(tasks[task].inputs) / 255).mean(dim=0)
        torch.testing.assert_close(density.sizes[own] @ density.means[own] / density.sizes[own].sum(), mean)


def test_carrying_is_what_keeps_old_tasks(tmp_path, monkeypatch):
    words = [CARRIED, "method.anchors=false", "data.per_class=100", "train.batch_size=32", "train.epochs=6"]
    scores = summarise(train(tmp_path / "carried", *words))["scores"]
    monkeypatch.setattr(PooledGaussians, "carry", lambda *arguments: 0.0)
    stale = summarise(train(tmp_path / "stale", *words))["scores"]
    assert scores["global"]["acc"] > 0.85 > stale["global"]["acc"] + 0.1
    assert scores["experts/global"] == stale["experts/global"]


def test_the_scores_beside_are_those_of_a_run_with_that_assignment_and_are_not_kept(tmp_path):
    carried, experts = (summarise(train(tmp_path / way, f"method.assignment={way}")) for way in ("carried", "experts"))
    assert [carried["scores"][name] for name in ("experts/global", "heads/global")] == [
        experts["scores"][name] for name in ("global", "heads/global")
    ]
    stored = model_folder.load(tmp_path / "carried/model").state_dict()
    assert not any("previous" in name or "experts" in name for name in stored) and carried["parameters"]["experts"] == 0
    assert carried["parameters"]["carried"] == sum(
        each.numel() for name, each in stored.items() if name.startswith("assigner.") and "widening" not in name
    )


def test_without_distillation_the_frozen_students_still_anchor_the_clusters(tmp_path):
    def run(name, *words):
        scores = summarise(train(tmp_path / name, CARRIED, "method.weights.distillation=0", *words))["scores"]
        return model_folder.load(tmp_path / name / "model"), scores

    (anchored, scores), (bare, bare_scores) = run("anchored"), run("bare", "method.anchors=false")
    assert (len(anchored.assigner.anchored), len(bare.assigner.anchored)) == (2, 0)
    torch.testing.assert_close(anchored.method.teacher.state_dict(), bare.method.teacher.state_dict(), atol=0, rtol=0)
    assert scores["heads/global"] == bare_scores["heads/global"]


def test_the_default_holds_up_after_four_epochs_and_knows_its_own_digits(tmp_path):
    config = make_config(load_preset("digits"), {"train.epochs": 4, "scoring.spectral": False})
    assert summarise(run_loop(tmp_path, config).history)["scores"]["global"]["acc"] >= 0.8
    model = model_folder.load(tmp_path / "model")
    digits = torch.cat([torch.tensor(sample.inputs) for sample in scored_samples(config)]) / 255

    def unfamiliar(images):
        return (model(images).remoteness.amin(dim=1) > 1).float().mean()

    assert unfamiliar(digits) < 0.1 and unfamiliar(torch.rand_like(digits)) > 0.9


def test_after_20_tasks_it_keeps_under_half_of_what_the_experts_do():
    carried, experts = (
        untrained_model(tiny(f"method.assignment={way}"), [2] * 20).end_task().count_parameters_by_role()[way]
        for way in ("carried", "experts")
    )
    assert carried < experts / 2
