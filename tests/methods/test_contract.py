"""What every method must do in the shared loop."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from sklearn.metrics import normalized_mutual_info_score

from fbcc import BadInput, ContinualClusterer
from fbcc.methods.registry import BUILT_IN
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.runs import checks
from fbcc.training import checkpoints, results
from fbcc.training.events import EpochDone, TaskDone
from fbcc.training.task import TaskTrainer
from tests.support import CPU, stream_of, tiny, train, weights, without_batch_norm

VARIANTS = {name: [f"method.name={name}"] for name in BUILT_IN if name not in ("frozen", "embeddings")} | {
    "fbcc-carried": ["method.assignment=carried", "method.students=2"],
    "cassle-carried": ["method.name=cassle", "method.assignment=carried"],
    "kmeans-teacher": ["method.name=kmeans", "method.features=teacher"],
    "cassle-barlow": ["method.name=cassle", "method.base=barlow", "method.optimiser=lars"],
    "cassle-byol": ["method.name=cassle", "method.base=byol"],
    "lump-simsiam": ["method.name=lump", "method.base=simsiam", "method.optimiser=sgd", "method.buffer=5"],
    "fnc2-buffer": ["method.name=fnc2", "method.buffer=8", "method.probe_buffer=12", "method.predictor=false"],
    "fnc2-prototypes": ["method.name=fnc2", "method.prediction=prototypes", "method.plasticity=supcon"],
    "der++": ["method.name=der", "method.label_replay=0.5", "method.buffer=5"],
    "gcr-plain": ["method.name=gcr", "method.contrast_replay=0", "method.buffer=12"],
}
KEEP_NO_IMAGES = ("fbcc", "pixels", "kmeans", "cc", "cassle", "stam", "joint")
for words in VARIANTS.values():  # Room for a fourth task, and a short probe.
    own = tiny(*words).method.flat()
    words += [f"method.{key}={value}" for key, value in (("max_classes", 9), ("probe_epochs", 2)) if key in own]
DISTRIBUTED = {name: words for name, words in VARIANTS.items() if not tiny(*words).method.why_one_worker}


class Stop(Exception):
    pass


def untimed(history):
    return [replace(event, seconds=0) for event in history]


def stopped_and_resumed(folder, words):
    """Stops in the middle of the last task, or after task 2 if the method has no epochs."""

    def stop(event):
        last = 1 if tiny(*words).method.offline else 3
        in_last_task = event.position == (last, 2)
        if in_last_task or (isinstance(event, TaskDone) and event.task == 2 and not heard_epochs):
            raise Stop
        heard_epochs.extend([event] * isinstance(event, EpochDone))

    heard_epochs = []
    with pytest.raises(Stop):
        train(folder, *words, "train.checkpoint_seconds=0", observe=stop)
    assert bool(checkpoints.newest(folder / "checkpoints").optimisers) == bool(heard_epochs)
    return train(folder, *words)


@pytest.fixture(scope="module", params=VARIANTS)
def run(request, tmp_path_factory):
    words, folder = VARIANTS[request.param], tmp_path_factory.mktemp("run")
    return words, folder, train(folder, *words)


def test_it_grows_over_three_tasks_and_is_scored_under_every_protocol(run):
    words, folder, history = run
    config, summary = tiny(*words), results.summarise(history)
    by_label = ("class_il", "task_il") if config.method.supervised else ()
    assert ("class_il" in summary["scores"]) == bool(by_label)
    for protocol in (*by_label, "known", "per_task", "global", "spectral", "label_free"):
        score = summary["scores"][protocol]
        assert [len(row) for row in score["matrix"]] == ([1] if config.method.offline else [1, 2, 3])
        assert len(score["by_task"]) == 3
    model = model_folder.load(folder / "model")
    assert [cluster.number for cluster in model.table.clusters] == list(range(6))
    assert sum(cluster.images for cluster in model.table.clusters) == 6 * 16
    assert summary["stored"]["images"] == len(model.method.kept().images)
    assert (summary["stored"]["images"] > 0) == (
        config.method.name not in KEEP_NO_IMAGES and "method.prediction=prototypes" not in words
    )
    assert summary["stored"]["bytes"] == pytest.approx(len(weights(folder)), abs=50_000)
    assert summary["stored"]["bytes"] >= 4 * summary["parameters"]["total"] > 0
    assert set(checks.metric_names(config, stream_of(config))) == set(results.metrics(summary))


def test_it_repeats_under_a_seed_and_resumes_exactly(run, tmp_path):
    words, folder, history = run
    assert untimed(stopped_and_resumed(tmp_path, words)) == untimed(history)
    assert weights(tmp_path) == weights(folder)


def test_the_stored_model_predicts_as_it_was_scored_and_learns_on(run):
    words, folder, history = run
    config, model = tiny(*words), ContinualClusterer.load(folder / "model")
    tasks = [part for task in stream_of(config).tasks for part in task.scored_tasks]
    images, labels = (np.concatenate(each) for each in zip(*(task.scored for task in tasks), strict=True))
    found = model.predict(images)
    nmi = results.summarise(history)["scores"]["global"]["nmi"]
    assert normalized_mutual_info_score(labels, found) == pytest.approx(nmi)
    np.testing.assert_allclose(model.predict_proba(images).sum(axis=1), 1, atol=1e-5)
    names = np.resize(["x", "y", "z"], len(images))
    if config.method.supervised:
        by_task = [np.mean(model.predict(task.scored.images) == task.scored.labels.astype(str)) for task in tasks]
        assert by_task == results.summarise(history)["scores"]["class_il"]["by_task"]
    if config.method.offline:
        with pytest.raises(BadInput, match="all its images at once"):
            model.partial_fit(images, names, n_clusters=3)
    else:
        assert model.partial_fit(255 - images, names, n_clusters=3).predict_proba(images).shape == (len(images), 9)


@pytest.mark.parametrize(
    "name", ["fbcc", "kmeans", "cassle", "stam", "fnc2-prototypes", "der++", "gcr-plain", "ocdnet"]
)
def test_the_settings_that_it_calls_unused_change_nothing(name, tmp_path):
    extra = {
        "fbcc": ["method.distill_from=teacher", "method.assignment=heads"],
        "fnc2-prototypes": ["method.stability=none"],
    }
    words = [*VARIANTS[name], *extra.get(name, [])]
    config, others = tiny(*words), {"imagenet": "small", "float32": "bfloat16"}
    changes = [
        f"{key}={others[value] if value in others else value + 1 if type(value) is int else value / 2}"
        for key, value in config.flat().items()
        if key in config.unused() and (type(value) in (int, float) or value in ("imagenet", "float32"))
    ]
    train(tmp_path / "a", *words)
    train(tmp_path / "b", *words, *changes)
    assert len(changes) > 1 and weights(tmp_path / "a") == weights(tmp_path / "b")


def states_held(words):
    """What is held after each task's training, before `finish` copies anything, and at the end."""
    config = tiny(*words, "train.batch_size=15")
    stream = stream_of(config)
    model, states = Model(config, stream.shape), []
    for task in stream.tasks:
        model.start_task(task.clusters)
        trainer = TaskTrainer(model, task.images, CPU, task.labels)
        if trainer.epochs:
            trainer.run_epoch(1)
        states.append({name: each.clone() for name, each in model.state_dict().items() if ".running_" not in name})
        trainer.finish()
    return [*states, {name: each.clone() for name, each in model.state_dict().items()}]


def gradients(words, state):
    """Of two steps in the last task, from a given state, without batch statistics and without moving."""
    config = tiny(*words)
    stream = stream_of(config)
    model = Model(config, stream.shape, [task.clusters for task in stream.tasks])
    model.end_task().load_state_dict(state)
    without_batch_norm(model)
    trainer = TaskTrainer(model, stream.tasks[-1].images, CPU, stream.tasks[-1].labels)
    for learner in trainer.learners.values():
        learner.optimiser.step = lambda: None
    for batch in list(trainer.images.epoch(1, 15))[:2] if trainer.learners else ():
        trainer.step(batch)
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


def worker(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    for name, words in DISTRIBUTED.items():
        states = states_held(words)
        torch.save((states, gradients(words, states[-1])), folder / f"{name}-{rank}.pt")


@pytest.mark.slow
def test_two_workers_stay_in_step_and_take_the_gradients_of_one(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path,), nprocs=2)
    for name, words in DISTRIBUTED.items():
        first, second = (torch.load(tmp_path / f"{name}-{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, atol=0, rtol=0, msg=lambda text, name=name: f"{name}: {text}")
        alone = gradients(words, first[0][-1])
        assert bool(alone) == (not name.startswith(("kmeans", "pixels")))
        for key, gradient in alone.items():
            largest = max(float(each.abs().max()) for each in alone.values())
            torch.testing.assert_close(first[1][key], gradient, atol=1e-3 * largest, rtol=1e-2, msg=f"{name}: {key}")


def test_stam_refuses_several_workers_with_the_reason():
    config = tiny("method.name=stam", "scale.workers=2")
    with pytest.raises(BadInput, match=r"stam cannot use scale.workers=2: each image changes the memory"):
        checks.check(config, stream_of(config))
