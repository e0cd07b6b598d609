"""Tiny runs, and the models and trainers inside them."""

import atexit
import os
import shutil
import tempfile
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from sklearn import datasets

from fbcc.config import plugins
from fbcc.config.layers import load_preset
from fbcc.config.reading import parse_overrides
from fbcc.data.embedder import Embedder
from fbcc.data.stream import Sample, Task, compute_thumbnails
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.runs.config import make_config
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from fbcc.training import loop
from fbcc.training.task import TaskTrainer
from tests.commands import completed
from tests.forks import LOOPBACK, Fork

CPU = torch.device("cpu")
TINY = [
    "data.per_class=20",
    "data.tasks=[2,2,2]",
    "train.epochs=2",
    "train.batch_size=16",
    "scoring.spectral=false",
    "scale.gpu=false",
]
LOCAL = ["scale.workers=0", "tracking.enabled=false"]

# Nearly every run loads the digits, and parsing their file would take up to a tenth of a tiny one.
_load_digits_once = cache(datasets.load_digits)
datasets.load_digits = lambda **options: deepcopy(_load_digits_once(**options))


def tiny(*words):
    overrides = parse_overrides([*TINY, *words])
    if "plugins" in overrides:
        plugins.load(overrides["plugins"])
    return make_config(load_preset("digits"), overrides)


def new_streams():
    return Streams(Workspace(Path(tempfile.gettempdir(), "fbcc-tests")))


def stream_of(config):
    return new_streams().load(config)


def frozen_teacher(weights_file):
    """The settings of the method `frozen`, on the fixture `weights_file`."""
    return {
        "method.name": "frozen",
        "teacher.arch": "test_resnet",
        "teacher.pretrained": str(weights_file),
        "teacher.input_size": 32,
    }


def as_words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


@cache
def on_rows():
    """The words that make a run take features. These are the digits' pixels, in a temporary file."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    digits = datasets.load_digits()
    shifted = np.roll(digits.data, 1, axis=1)[None]
    np.savez(file := Path(folder, "digits.npz"), embeddings=digits.data, labels=digits.target, views=shifted)
    return ("data.name=embeddings", f"data.path={file}", "teacher.width=32")


def training_images(config, number):
    return stream_of(config).tasks[number - 1].inputs


def scored_samples(config):
    """For each task, the images and labels on which it is scored."""
    return [part.scored for task in stream_of(config).tasks for part in task.scored_tasks]


def as_the_method_takes_it(stream, model, device=CPU):
    def embed(pixels):
        return Embedder(model.backbone)(pixels, device) if len(pixels) else pixels

    return stream.map_inputs(embed, compute_thumbnails) if model.backbone else stream


def run_loop(folder, config, observe=lambda event: None, stream=None, last_task=None, device=CPU):
    """Trains or resumes in `folder`, stores the model there, and returns the loop's last checkpoint."""
    stream = stream or stream_of(config)
    model = Model.new(config.planned_for(stream), stream.shape, scored=True)
    stream = as_the_method_takes_it(stream, model, device)
    stream = replace(stream, tasks=stream.tasks[:last_task])
    checkpoint = loop.train(model, stream, folder / "checkpoints", device, observe)
    model_folder.save(model, folder / "model")
    return checkpoint


def train(folder, *words, observe=lambda event: None, stream=None, last_task=None):
    """The history of a tiny run."""
    return run_loop(folder, tiny(*words), observe, stream, last_task).history


class Stop(Exception):
    pass


def stop_at(position):
    """An observer that interrupts a run at a (task, epoch)."""

    def observe(event):
        if event.position == position:
            raise Stop

    return observe


def untimed(history):
    return [replace(event, seconds=0) for event in history]


def untrained_model(config, clusters=(), shape=None):
    """A model that has started a task for each number of `clusters`, and has learned nothing."""
    shape = shape or stream_of(config).shape
    model = Model(config, shape, config.new_backbone(shape))
    for count in clusters:
        model.start_task(count)
    return model


def trainer_on(model, images, labels=None, device=CPU):
    """A trainer for the task that `model` has just started."""
    return TaskTrainer(model, Task(images, model.method.clusters[-1], Sample(images, labels), labels=labels), device)


def trainers(config):
    """One model's trainer for each task in turn. Finish each before asking for the next."""
    model = untrained_model(config)
    for task in as_the_method_takes_it(stream_of(config), model).tasks:
        model.start_task(task.clusters)
        yield TaskTrainer(model, task, CPU)


def trainer_in_task(number, config, epochs=1):
    """Trained through the earlier tasks, and about to take its first step in task `number`."""
    for task, trainer in enumerate(trainers(config), 1):
        if task == number:
            return trainer
        for epoch in range(1, 1 + min(epochs, trainer.epochs)):
            trainer.run_epoch(epoch)
        trainer.finish()


def last_trainer(config, prepare):
    """A trainer for the last task, on a model that has learned nothing but what `prepare(model)` puts into it."""
    tasks = stream_of(config).tasks
    model = untrained_model(config, [task.clusters for task in tasks])
    prepare(model)
    return TaskTrainer(model, tasks[-1], CPU)


def on_two_workers(function, folder):
    """What `function` returns in each of two processes that train together."""

    def work(rank):
        dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
        torch.save(function(), folder / f"worker-{rank}.pt")
        dist.barrier()

    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK}
    workers = [Fork(partial(work, rank), env=environment) for rank in (0, 1)]
    for worker in workers:
        completed(worker)
    return [torch.load(folder / f"worker-{rank}.pt") for rank in (0, 1)]


def weights(folder):
    return next((folder / "model").glob("weights-*")).read_bytes()


def without_batch_norm(module):
    for name, child in module.named_children():
        if isinstance(child, torch.nn.modules.batchnorm._BatchNorm):
            setattr(module, name, torch.nn.Identity())
        without_batch_norm(child)
