"""The one training loop, top to bottom. Every worker runs this; the first also scores, saves and reports."""

import time
from pathlib import Path

import torch

from fbcc.basics import collectives
from fbcc.basics.wording import format_count
from fbcc.data.stream import Stream, Task
from fbcc.evaluation.protocols import evaluate
from fbcc.model.model import Model
from fbcc.networks.weights import Tensors
from fbcc.training import checkpoints
from fbcc.training.checkpoints import Checkpoint
from fbcc.training.events import EpochDone, Event, Observer, TaskDone
from fbcc.training.task import TaskTrainer


def train(
    model: Model,
    stream: Stream,
    folder: Path | None,
    device: torch.device,
    observe: Observer,
    most_epochs: int | None = None,
) -> Checkpoint:
    """Take `model` through `stream`, and return where the first worker then stands.

    Checkpoints go to `folder`. Training resumes from the newest, whose history `observe` hears first.
    An observer stops the run by raising. A rehearsal gives `most_epochs`, after which each task ends.
    """
    first_worker, settings = collectives.rank() == 0, model.settings
    resumed = checkpoints.load_newest(folder) if folder else Checkpoint()
    resumed.restore(model, stream)
    history: list[Event] = []

    def record(event: Event) -> None:
        history.append(event)
        if first_worker:
            observe(event)

    def save(events: list[Event], optimisers: dict[str, Tensors]) -> None:
        if first_worker and folder:
            checkpoints.save(Checkpoint.from_model(model, events, optimisers), folder)

    for event in resumed.history:
        record(event)
    epochs_done = history[-1].epoch if history and isinstance(history[-1], EpochDone) else 0

    for number in range(model.task + (not epochs_done), max(stream.numbered) + 1):
        task = stream.numbered[number]
        if not epochs_done:
            model.start_task(_agree_on_clusters(model, task, device))
        trainer = TaskTrainer(model, task, device)
        for name, state in resumed.optimisers.items():
            trainer.learners[name].load_state_dict(state)
        resumed, last_saved = Checkpoint(), time.monotonic()

        for epoch in range(epochs_done + 1, trainer.epochs + 1)[:most_epochs]:
            record(trainer.run_epoch(epoch))
            if time.monotonic() - last_saved >= settings.train.checkpoint_seconds:
                save(history, {name: learner.state_dict() for name, learner in trainer.learners.items()})
                last_saved = time.monotonic()
        epochs_done = 0

        started = time.perf_counter()
        trainer.finish()
        if first_worker:
            learned = stream.tasks[: number - stream.earlier]
            is_last = len(learned) == len(stream.tasks)
            done = TaskDone(
                task=number,
                evaluation=evaluate(model, learned, device, spectral=settings.scoring.spectral, is_last=is_last),
                seconds=time.perf_counter() - started,
                parameters=model.count_parameters_by_role(),
                stored=model.measure_storage(),
                hardware=describe_hardware(device),
                clusters=len(model.table.clusters),
            )
            save([*history, done], {})
            record(done)

    return Checkpoint.from_model(model, history, {})


def _agree_on_clusters(model: Model, task: Task, device: torch.device) -> int:
    """Return the count that the first worker finds, because another device might round its way to another."""
    count = torch.zeros((), dtype=torch.long, device=device)
    if collectives.rank() == 0:
        count += model.move_to(device).choose_cluster_count(task)
    collectives.copy_from_first_worker([count])
    return int(count)


def describe_hardware(device: torch.device) -> str:
    cores = f"{format_count(torch.get_num_threads(), 'core')} of {torch.cpu.get_capabilities()['cpu_name']}"
    per_worker = torch.cuda.get_device_name(device) if device.type == "cuda" else cores
    return f"{collectives.world_size()} workers, each with {per_worker}" if collectives.world_size() > 1 else per_worker
