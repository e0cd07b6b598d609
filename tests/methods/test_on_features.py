"""FBCC and its rivals on a frozen backbone's features."""

from copy import deepcopy

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

import fbcc
from fbcc import BadInput, ContinualClusterer
from fbcc.config.reading import parse_overrides
from fbcc.methods.replay import Replay
from fbcc.networks.on_rows import ROW_STUDENTS
from fbcc.networks.sizes import count_parameters
from fbcc.networks.students import build_row_student
from tests.forks import ROOT
from tests.planted import picture, points, write_pictures
from tests.support import LOCAL, frozen_teacher, on_rows, tiny, trainer_in_task

BRIEF = [*LOCAL, "data.tasks=2", "teacher.width=32", "train.batch_size=32", "train.epochs=15"]


@pytest.fixture
def run(tmp_path):
    """On six planted kinds, unless it is given other arrays."""

    def run(*words, **arrays):
        arrays = {"embeddings": points(range(6), count=40), "labels": np.repeat(range(6), 40)} | arrays
        np.savez(tmp_path / "features.npz", **{name: array for name, array in arrays.items() if array is not None})
        settings = parse_overrides([*BRIEF, f"data.path={tmp_path / 'features.npz'}", *words])
        return fbcc.train("features", settings, workspace=tmp_path / "work")

    return run


@pytest.mark.parametrize(
    "words",
    [
        "method.split=head",
        "method.split=features",
        "method.name=baseline method.assignment=gaussians",
        "method.name=baseline++ train.epochs=60",
        "method.name=temi method.heads=4",
        "method.name=ceiling",
        "data.clusters=auto data.recurring=1 method.split=features",
    ],
)
def test_planted_kinds_are_found(run, words):
    result = run(*words.split())
    assert result["scores"]["global"]["acc"] == 1 and result["clusters"] == 6


def test_replay_lets_the_heads_find_an_images_task(run):
    kinds = np.repeat(range(10), 40)
    words, arrays = (
        ["data.tasks=5", "method.assignment=heads", "train.epochs=40"],
        {"embeddings": points(kinds, count=1), "labels": kinds},
    )
    alone, together = (run(*words, f"method.weights.replay={on}", **arrays)["scores"] for on in (0, 1))
    assert together["global"]["acc"] == 1 > alone["global"]["acc"] + 0.1


def test_slack_keeps_a_large_kind_whole(run):
    kinds = np.repeat([0, 1, 2], [240, 30, 30])
    arrays = {"embeddings": points(kinds, count=1), "labels": kinds}
    even, slack = (run("data.tasks=1", "method.split=head", f"method.entropy_slack={s}", **arrays) for s in (1, 4))
    assert slack["scores"]["global"]["acc"] == 1 > even["scores"]["global"]["acc"] + 0.2


def test_a_task_with_fewer_rows_than_neighbours(run):
    result = run("data.per_class=2", "data.holdout=0", "augment.neighbours=50")
    assert len(result["scores"]["global"]["matrix"]) == 2 and result["clusters"] == 6


def test_a_plugged_in_loss_and_student_work_on_features(run, tmp_path):
    (tmp_path / "my.py").write_text(
        "import fbcc, torch\nfbcc.student('flat')(lambda channels, size, width: torch.nn.Linear(channels, width))"
    )
    plugins = f"plugins=[{tmp_path}/my.py,{ROOT}/examples/loss.py]"
    assert run(plugins, "method.student=flat", "method.weights.spread=1")["parameters"]["students"] == 2 * 17 * 32


@pytest.mark.parametrize(
    ("words", "arrays", "message"),
    [
        ("", {"labels": None}, "has no labels"),
        ("", {"labels": np.zeros(7)}, "one value for each of the 240 rows"),
        ("", {"labels": np.array([None] * 240)}, "features.npz holds Python objects"),
        ("", {"embeddings": np.full((240, 4), np.nan)}, r"240 embeddings of zeros, or not finite"),
        ("method.student=squeezenet1_1", {}, "squeezenet1_1 needs pixels.*Choose from: tiny, small"),
        (f"method.student=separable plugins={ROOT}/examples/student.py", {}, "separable .* may need pixels"),
        ("method.name=stam", {}, "needs images"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_trains(run, words, arrays, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        run(*words.split(), **arrays)
    assert not (tmp_path / "work/runs").exists()


@pytest.mark.parametrize("word", ["method.student=gated", "method.assignment=gaussians", "method.weights.replay=1"])
def test_what_needs_features_is_refused_on_pixels(word, tmp_path):
    with pytest.raises(BadInput, match="as in the preset features"):
        fbcc.train("digits", parse_overrides([word, *LOCAL]), workspace=tmp_path)


def test_the_students_differ_in_size():
    assert len({count_parameters(build_row_student(name, 128, 384)) for name in ROW_STUDENTS}) == len(ROW_STUDENTS)


@pytest.mark.parametrize("diagonal", [False, True])
def test_replayed_rows_have_their_clusters_means_and_spread(diagonal):
    torch.manual_seed(0)
    replay, assigned = Replay(3, diagonal=diagonal), torch.tensor([0, 2]).repeat(5000)
    rows = torch.randn(10_000, 3) @ torch.tensor([[1, 1, 0], [0, 1, 0], [0, 0, 0.5]]) + 5 * assigned[:, None]
    replay.start_task(3)
    replay.density.add(rows, assigned, range(3))
    batch = next(trainer_in_task(1, tiny(*on_rows())).inputs.iter_batches(1, 16))
    made_up, clusters = replay.sample(batch._replace(draws=torch.rand(2, 20_000, 3)))
    assert (clusters.bincount() / len(clusters)).tolist() == pytest.approx([0.5, 0, 0.5], abs=0.02)
    covariance = torch.tensor([[1, 1, 0], [1, 2, 0], [0, 0, 0.25]])
    expected = covariance.diag().diag() if diagonal else covariance
    torch.testing.assert_close((made_up - 5 * clusters[:, None]).T.cov(), expected, atol=0.1, rtol=0)


def test_the_replay_term_is_its_equation():
    trainer = trainer_in_task(2, tiny(*on_rows(), "method.weights.replay=1"))
    method, batch = trainer.method.train(), next(trainer.inputs.iter_batches(1, 16))
    twin = deepcopy(method)
    method.step(batch, trainer.learners)
    old_rows, old_clusters = twin.replay.sample(batch)
    to_their_clusters = -twin.score_with_heads(old_rows)[range(16), old_clusters].mean()
    to_the_new_head = -twin.score_with_heads(batch.views().flatten(0, 1))[:, 2:].exp().sum(dim=1).log().mean()
    torch.testing.assert_close(trainer.losses["replay"], to_their_clusters + to_the_new_head)
    assert not torch.equal(method.heads[0].weight, twin.heads[0].weight)


def test_a_model_of_photos_predicts_learns_on_exports_and_shares_its_backbone(tmp_path, weights_file, cli):
    for kind in range(4):
        write_pictures(tmp_path / "photos" / str(kind), [kind], count=20)
    settings = frozen_teacher(weights_file) | parse_overrides([*BRIEF, "method.name=fbcc", "data.size=24"])
    settings |= {"data.path": tmp_path / "photos"}
    first, second = (fbcc.train("photos", settings | {"seed": seed}, workspace=tmp_path / "work") for seed in (0, 1))
    assert first["config"]["method"]["assignment"] == "gaussians" and first["parameters"]["students"]
    assert len({file.stat().st_ino for file in tmp_path.glob("work/runs/*/model/backbone-*")}) == 1

    model, kinds = ContinualClusterer.load(second["model"]), np.repeat(range(5), 20)
    images = [picture(kind, 100 + seed) for seed, kind in enumerate(kinds)]
    assert adjusted_rand_score(kinds[:80], model.predict(images[:80])) == 1
    model.partial_fit(images[60:]).save(tmp_path / "model")  # One known kind and one new, with no count.
    assert adjusted_rand_score(kinds, model.predict(images)) == 1

    cli.run("model", "export", tmp_path / "model", tmp_path / "model.onnx")
    clusters, *_ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": np.stack(images)})
    assert clusters.tolist() == model.predict(images).tolist()
