"""One continual run, top to bottom. Every worker runs this; the first also scores, saves and reports."""

import time
from pathlib import Path

import torch

from fbcc import collectives
from fbcc.data.stream import Stream
from fbcc.evaluation.protocols import evaluate
from fbcc.training import checkpoints, model_folder
from fbcc.training.checkpoints import Checkpoint
from fbcc.training.events import EpochDone, Event, Observer, TaskDone
from fbcc.training.recipe import Recipe
from fbcc.training.results import with_total
from fbcc.training.task import TaskTrainer


def train(
    recipe: Recipe, stream: Stream, folder: Path, device: torch.device, observe: Observer, last_task: int | None = None
) -> list[Event]:
    """Train from the newest checkpoint in `folder` through `last_task`, and return the first worker's history.

    `observe` hears the history in the checkpoint first. Without a `last_task`, `folder`/model is written at the end.
    """
    first_worker, saved = collectives.rank() == 0, folder / "checkpoints"
    resumed = checkpoints.newest(saved)
    history: list[Event] = []

    def record(event: Event) -> None:
        history.append(event)
        if first_worker:
            observe(event)

    for event in resumed.history:
        record(event)
    tasks_started = history[-1].task if history else 0
    epochs_done = history[-1].epoch if history and isinstance(history[-1], EpochDone) else 0
    recipe = recipe.planned_for(stream)
    method = recipe.build(stream.shape, [task.clusters for task in stream.tasks[:tasks_started]])
    method.classes = [name for task in stream.tasks for name in task.classes]
    if history:
        method.load_state_dict(resumed.weights)
    else:
        method.fetch_pretrained_weights()
    method.sees_images_again = True

    for task in stream.tasks[tasks_started - bool(epochs_done) : last_task]:
        if not epochs_done:
            method.start_task(task.clusters)
        trainer = TaskTrainer(method, task.images, recipe, device, task.labels)
        if epochs_done:
            for name, learner in trainer.learners.items():
                learner.load(resumed.optimisers[name])
        resumed, last_saved = Checkpoint(), time.monotonic()

        for epoch in range(epochs_done + 1, trainer.epochs + 1):
            record(trainer.run_epoch(epoch))
            if first_worker and time.monotonic() - last_saved >= recipe.train.checkpoint_seconds:
                optimisers = {name: learner.state() for name, learner in trainer.learners.items()}
                checkpoints.save(Checkpoint(history, method.state_dict(), optimisers), saved)
                last_saved = time.monotonic()
        epochs_done = 0

        started = time.perf_counter()
        trainer.finish()
        if first_worker:
            evaluation = evaluate(method, stream.tasks[: method.task], device, recipe.scoring.spectral)
            parameters = with_total(method.parameter_counts())
            done = TaskDone(method.task, evaluation, parameters, time.perf_counter() - started, method.stored())
            checkpoints.save(Checkpoint([*history, done], method.state_dict()), saved)
            record(done)

    if first_worker and last_task is None:
        model_folder.save(method, recipe, folder / "model")
    return [event for event in history if last_task is None or event.task <= last_task]
