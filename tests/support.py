"""What tests share: tiny runs, image folders, and the command line as a user calls it."""

import atexit
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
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
from tests.forks import LOOPBACK, ROOT, Fork

BIN = Path(sys.executable).parent
PATH = f"{BIN}{os.pathsep}{os.environ['PATH']}"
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


def picture(kind, seed, size=24):
    """Noisy stripes: a kind decides their direction, width and colour."""
    random = np.random.default_rng([kind, seed])
    wave = np.sin(np.arange(size) * (0.4 + 0.35 * (kind // 2)))
    stripes = np.broadcast_to(wave if kind % 2 else wave[:, None], (size, size))
    colour = np.random.default_rng(kind).uniform(0.2, 1, 3)
    pixels = 128 + 110 * stripes[:, :, None] * colour + random.normal(0, 8, (size, size, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def points(kinds, count=20, seed=0):
    """Embeddings that are 16 wide, in which each kind has an axis of its own."""
    noise = np.random.default_rng([seed, *kinds]).normal(0, 0.05, (len(kinds) * count, 16))
    return np.eye(16)[np.repeat(kinds, count)] + noise


def with_nuisance(kinds, train=48, test=12, seed=0):
    """A file's arrays, in which four directions drown the kinds. Each of an image's two views has them drawn anew."""
    rng, count = np.random.default_rng([seed, *kinds]), train + test
    kept = points(list(kinds), count, seed)
    rows, *views = (kept + rng.normal(0, 1.5, kept.shape) * (np.arange(16) >= 12) for _ in range(3))
    is_test = np.tile(np.arange(count) >= train, len(kinds))
    return {"embeddings": rows, "labels": np.repeat(kinds, count), "is_test": is_test, "views": np.stack(views)}


def write_pictures(folder, kinds, count=12, first_seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for kind in kinds:
        for seed in range(first_seed, first_seed + count):
            picture(kind, seed).save(folder / f"{kind}-{seed:03d}.png")
    return folder


def run_fbcc(words):
    """What `python -m fbcc` does."""
    sys.argv = ["fbcc", *words]
    runpy.run_module("fbcc", run_name="__main__")


class Cli:
    """The command line. Commands run in forks, unless a test about starting up asks for a `new_process`."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.env = os.environ | {"FBCC_WORKSPACE": str(workspace), "PYTHONPATH": str(ROOT)}

    def command(self, *words):
        return [sys.executable, "-m", "fbcc", *map(str, words)]

    def start(self, *words, new_process=False, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": self.env} | options
        if new_process:
            return subprocess.Popen(self.command(*words), start_new_session=True, **options)
        return Fork(partial(run_fbcc, list(map(str, words))), **options)

    def run(self, *words, status=0, **options):
        """Expects the exit status `status`, or any if that is None."""
        return completed(self.start(*words, **options), status)

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def python(self, program, status=0, **options):
        """Runs the text of a Python program."""
        return completed(Fork(lambda: exec(program, {"__name__": "__main__"}), env=self.env, **options), status)

    @property
    def mlflow(self):
        from mlflow import MlflowClient  # Here, because the GPU tests run on hosts without MLflow.

        uri = self.env.get("MLFLOW_TRACKING_URI", f"sqlite:///{self.workspace}/mlflow.db")
        return MlflowClient(uri, uri)

    def mlflow_runs(self):
        return self.mlflow.search_runs([experiment.experiment_id for experiment in self.mlflow.search_experiments()])


def completed(process, status=0):
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    assert status in (None, process.returncode), f"exit status {process.returncode}\n{(stderr or stdout)[-4000:]}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_for(condition, process=None, seconds=600, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
