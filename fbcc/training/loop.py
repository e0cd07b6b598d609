"""The one training loop, top to bottom. Every worker runs this; the first also scores, saves and reports."""

import time
from pathlib import Path

import torch
from torch import Tensor

from fbcc.basics import collectives
from fbcc.data.stream import Stream, Task
from fbcc.evaluation.protocols import evaluate
from fbcc.model.model import Model
from fbcc.networks.frozen import remembering
from fbcc.training import checkpoints
from fbcc.training.checkpoints import Checkpoint
from fbcc.training.events import EpochDone, Event, Observer, TaskDone
from fbcc.training.task import TaskTrainer


def train(
    model: Model,
    stream: Stream,
    saved: Path | None,
    device: torch.device,
    observe: Observer,
    last_task: int | None = None,
) -> Checkpoint:
    """Take `model` through `stream`, or as far as `last_task`, and return where the first worker then stands.

    Checkpoints go to the folder `saved`. Training resumes from the newest, whose history `observe` hears first.
    """
    first_worker, settings = collectives.rank() == 0, model.settings
    resumed = checkpoints.newest(saved) if saved else Checkpoint()
    resumed.restore(model, stream)
    history: list[Event] = []

    def record(event: Event) -> None:
        history.append(event)
        if first_worker:
            observe(event)

    def save(events: list[Event], optimisers: dict[str, dict[str, Tensor]]) -> None:
        if first_worker and saved:
            checkpoints.save(Checkpoint.of(model, events, optimisers), saved)

    for event in resumed.history:
        record(event)
    epochs_done = history[-1].epoch if history and isinstance(history[-1], EpochDone) else 0

    with remembering(model):
        for number in range(model.task + (not epochs_done), (last_task or max(stream.numbered)) + 1):
            task = stream.numbered[number]
            if not epochs_done:
                model.start_task(_parts(model, task, device), task.classes)
            trainer = TaskTrainer(model, task.images, device, task.labels)
            for name, state in resumed.optimisers.items():
                trainer.learners[name].load(state)
            resumed, last_saved = Checkpoint(), time.monotonic()

            for epoch in range(epochs_done + 1, trainer.epochs + 1):
                record(trainer.run_epoch(epoch))
                if time.monotonic() - last_saved >= settings.train.checkpoint_seconds:
                    save(history, {name: learner.state() for name, learner in trainer.learners.items()})
                    last_saved = time.monotonic()
            epochs_done = 0

            started = time.perf_counter()
            trainer.finish(task.open)
            if first_worker:
                evaluation = evaluate(model, stream.tasks[: number - stream.earlier], device, settings.scoring.spectral)
                seconds = time.perf_counter() - started
                done = TaskDone(
                    number,
                    evaluation,
                    model.parameter_counts(),
                    seconds,
                    model.stored(),
                    hardware(device),
                    len(model.table.clusters),
                )
                save([*history, done], {})
                record(done)

    return Checkpoint.of(model, history, {})


def _parts(model: Model, task: Task, device: torch.device) -> int:
    """The first worker decides, because another device might round its way to another count."""
    if not task.open:
        return task.clusters
    count = torch.zeros((), dtype=torch.long, device=device)
    if collectives.rank() == 0:
        count += model.move_to(device).parts_for(task.images, task.open)
    collectives.copy_from_first_worker([count])
    return int(count)


def hardware(device: torch.device) -> str:
    cores = f"{torch.get_num_threads()} core(s) of {torch.cpu.get_capabilities()['cpu_name']}"
    each = torch.cuda.get_device_name(device) if device.type == "cuda" else cores
    return f"{collectives.workers()} workers, each with {each}" if collectives.workers() > 1 else each
