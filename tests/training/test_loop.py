from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.losses import contrastive as losses
from fbcc.model import folder as model_folder
from fbcc.training import checkpoints
from fbcc.training.events import EpochDone
from fbcc.training.summary import summarise
from tests.support import Stop, stop_at, stream_of, tiny, train, untimed, weights

pytestmark = pytest.mark.usefixtures("few_drift_probes")
OFTEN = "train.checkpoint_seconds=0"
WITH_DROPOUT = ["method.student=squeezenet1_1", "method.assignment=heads", "data.size=32", "data.per_class=10"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, few_drift_probes):
    """A function that gives the history and weights of a run that nothing stopped, and trains each such run once."""

    @cache
    def run(*words):
        folder = tmp_path_factory.mktemp("unbroken")
        return untimed(train(folder, *words)), weights(folder)

    return run


@pytest.mark.parametrize("words", [[], WITH_DROPOUT], ids=["small", "with dropout"])
def test_a_run_stopped_in_task_2_resumes_bit_for_bit(tmp_path, unbroken, words):
    for position in [(2, 2), (3, 1)]:
        with pytest.raises(Stop):
            train(tmp_path, OFTEN, *words, observe=stop_at(position))
    heard = []
    resumed = train(tmp_path, OFTEN, *words, observe=heard.append)
    assert (untimed(resumed), weights(tmp_path)) == unbroken(*words)
    assert untimed(heard) == untimed(resumed)


def test_a_truncated_checkpoint_falls_back_to_the_one_before(tmp_path, unbroken):
    with pytest.raises(Stop):
        train(tmp_path, OFTEN, observe=stop_at((3, 2)))
    _, newest = sorted((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-100])
    assert checkpoints.load_newest(newest.parent).history[-1].task == 2
    assert (untimed(train(tmp_path, OFTEN)), weights(tmp_path)) == unbroken()


def test_shuffled_labels_change_scores_but_not_weights(tmp_path):
    stream, random = stream_of(tiny("data.holdout=0")), np.random.default_rng(0)
    shuffled = [replace(t, scored=t.scored._replace(labels=random.permutation(t.scored.labels))) for t in stream.tasks]
    true, false = train(tmp_path / "a", stream=stream), train(tmp_path / "b", stream=replace(stream, tasks=shuffled))
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    assert summarise(true)["scores"]["known"]["acc"] > summarise(false)["scores"]["known"]["acc"]
    train(tmp_path / "c", "seed=1", stream=stream)
    assert weights(tmp_path / "a") != weights(tmp_path / "c")


def test_tasks_smaller_than_a_batch_and_of_one_cluster_train(tmp_path):
    history = train(
        tmp_path,
        "train.batch_size=512",
        "data.tasks=[1,3]",
        "train.first_epochs=3",
        "method.positive_in_denominator=false",
    )
    assert [(e.task, e.images) for e in history if isinstance(e, EpochDone)] == [(1, 16)] * 3 + [(2, 48)] * 2


def test_a_non_finite_loss_is_named_and_the_last_good_checkpoint_kept(tmp_path, monkeypatch):
    def poison(event):
        if event.position == (2, 1):
            real = losses.entropy
            monkeypatch.setattr(losses, "entropy", lambda p: real(p) * float("nan"))

    with pytest.raises(RunFailed, match="the entropy loss is not finite in task 2, epoch 2, step 1"):
        train(tmp_path, OFTEN, observe=poison)
    kept = checkpoints.load_newest(tmp_path / "checkpoints")
    assert kept.history[-1].position == (2, 1)
    assert all(value.isfinite().all() for value in kept.weights.values())


def test_damaged_and_newer_model_folders_are_refused(tmp_path):
    train(tmp_path, "data.tasks=[2]")
    model = tmp_path / "model"
    file = next(model.glob("weights-*"))
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    with pytest.raises(BadInput, match="checksum"):
        model_folder.load(model)
    (model / "model.json").write_text('{"format": 99}')
    with pytest.raises(BadInput, match="upgrade fbcc"):
        model_folder.load(model)


def test_bfloat16_keeps_the_losses_close(tmp_path):
    plain, fast = (
        train(tmp_path / kind, "data.tasks=[2]", f"train.precision={kind}")[0] for kind in ("float32", "bfloat16")
    )
    assert fast.losses != plain.losses and fast.losses == pytest.approx(plain.losses, rel=0.05)
