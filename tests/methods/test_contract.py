"""What every method must do in the shared loop."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import normalized_mutual_info_score

from fbcc import BadInput, ContinualClusterer
from fbcc.config import plugins
from fbcc.evaluation import results
from fbcc.model import folder as model_folder
from fbcc.model.trimming import trim_for_prediction
from fbcc.runs import checks
from fbcc.runs.rehearsal import preview
from fbcc.training import checkpoints
from fbcc.training.events import EpochDone, TaskDone
from fbcc.training.summary import summarise
from tests.methods.variants import ONLY_ON_ROWS, VARIANTS
from tests.support import Stop, new_streams, scored_samples, stream_of, tiny, train, untimed, weights

KEEP_NO_IMAGES = (
    "fbcc",
    "pixels",
    "pixels-ceiling",
    "kmeans",
    "cc",
    "cassle",
    "stam",
    "joint",
    "ema",
    "simclr",
    *ONLY_ON_ROWS,
)


def stopped_and_resumed(folder, words):
    """Stops in the middle of the last task, or after task 2 if the method has no epochs."""
    last_task = 1 if tiny(*words).method.offline else 3
    epochs = []

    def stop(event):
        if event.position == (last_task, 2) or (isinstance(event, TaskDone) and event.task == 2 and not epochs):
            raise Stop
        if isinstance(event, EpochDone):
            epochs.append(event)

    with pytest.raises(Stop):
        train(folder, *words, "train.checkpoint_seconds=0", observe=stop)
    assert bool(checkpoints.load_newest(folder / "checkpoints").optimisers) == bool(epochs)
    return train(folder, *words)


def changes_to_unused_settings(config, unused):
    """Return words that give another value to each of the `unused` settings for which one is easy to find."""
    other_choice, changes = {"imagenet": "small", "float32": "bfloat16"}, []
    for key, value in config.flat().items():
        if key in unused and type(value) in (int, float):
            changes.append(f"{key}={value + 1 if type(value) is int else value / 2}")
        elif key in unused and value in ("imagenet", "float32"):
            changes.append(f"{key}={other_choice[value]}")
    return changes


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in VARIANTS])
def trained(request, tmp_path_factory, few_drift_probes):
    """The one training that a variant's tests share, and what its rehearsal foresaw."""
    words = [*VARIANTS[request.param], "scoring.spectral=true"]
    config, folder = tiny(*words), tmp_path_factory.mktemp("run")
    history = train(folder, *words)
    foreseen = preview(config, stream_of(config))
    return SimpleNamespace(words=words, config=config, folder=folder, history=history, foreseen=foreseen)


@pytest.fixture
def run(trained):
    plugins.load(trained.config.plugins)
    return trained


def test_it_grows_over_three_tasks_and_is_scored_under_every_protocol(run):
    config, summary = run.config, summarise(run.history)
    by_label = ("class_il", "task_il") if config.method.supervised else ()
    assert ("class_il" in summary["scores"]) == bool(by_label)
    for protocol in (*by_label, "known", "per_task", "global", "spectral", "label_free"):
        score = summary["scores"][protocol]
        assert [len(row) for row in score["matrix"]] == ([1] if config.method.offline else [1, 2, 3])
        assert len(score["by_task"]) == 3
    model = model_folder.load(run.folder / "model")
    assert [cluster.number for cluster in model.table.clusters] == list(range(6))
    assert sum(cluster.images for cluster in model.table.clusters) == 6 * 16
    assert summary["stored"]["images"] == len(model.method.get_kept_images().images)
    assert (summary["stored"]["images"] > 0) == (
        config.method.name not in KEEP_NO_IMAGES and "method.prediction=prototypes" not in run.words
    )
    on_disk = sum(file.stat().st_size for file in run.folder.glob("model/*.safetensors"))
    assert summary["stored"]["bytes"] == pytest.approx(on_disk, abs=50_000)
    assert summary["stored"]["bytes"] >= 4 * summary["parameters"]["total"] > 0
    assert set(run.foreseen.metrics) == set(results.flatten_metrics(summary))


def test_it_repeats_and_resumes_exactly_whatever_its_unused_settings_are(run, tmp_path):
    """A search over an unused setting is refused. This also fails if a method reads one later than a rehearsal goes."""
    changes = changes_to_unused_settings(run.config, run.foreseen.unused)
    assert len(changes) > 1
    assert untimed(stopped_and_resumed(tmp_path, [*run.words, *changes])) == untimed(run.history)
    assert weights(tmp_path) == weights(run.folder)


def test_the_stored_model_predicts_as_it_was_scored_and_learns_on(run):
    config, history, model = run.config, run.history, ContinualClusterer.load(run.folder / "model")
    samples = scored_samples(config)
    images = np.concatenate([sample.inputs for sample in samples])
    labels = np.concatenate([sample.labels for sample in samples])
    nmi = summarise(history)["scores"]["global"]["nmi"]
    assert normalized_mutual_info_score(labels, model.predict(images)) == pytest.approx(nmi)
    np.testing.assert_allclose(model.predict_proba(images).sum(axis=1), 1, atol=1e-5)
    names = np.resize(["x", "y", "z"], len(images))
    if config.method.supervised:
        by_task = [np.mean(model.predict(sample.inputs) == sample.labels.astype(str)) for sample in samples]
        assert by_task == summarise(history)["scores"]["class_il"]["by_task"]
    if config.method.offline:
        with pytest.raises(BadInput, match="all its images at once"):
            model.partial_fit(images, names, n_clusters=3)
    else:
        assert model.partial_fit(255 - images, names, n_clusters=3).predict_proba(images).shape == (len(images), 9)


def test_what_is_shipped_answers_alike_and_remembers_no_image(run):
    clusterer = ContinualClusterer.load(run.folder / "model")
    images = np.concatenate([sample.inputs for sample in scored_samples(run.config)])
    expected = clusterer.predict_proba(images), clusterer.transform(images)
    clusterer.model_ = shipped = trim_for_prediction(clusterer.model_)
    np.testing.assert_equal((clusterer.predict_proba(images), clusterer.transform(images)), expected)
    memories = ("images", "keys", "exemplars", "cells.means", "replay.density.means", "method.prototypes")
    kept = [name for name, tensor in shipped.state_dict().items() if name.endswith(memories) and tensor.any()]
    assert kept == ["method.prototypes"] * ("method.prediction=prototypes" in run.words)


def test_stam_refuses_several_workers_with_the_reason():
    config = tiny("method.name=stam", "scale.workers=2")
    with pytest.raises(BadInput, match=r"stam cannot use scale.workers=2: each image changes the memory"):
        checks.check_run(config, new_streams())
