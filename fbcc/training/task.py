"""Training on one task: distribution, precision and finiteness checks around a method's steps."""

import time
from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from fbcc.basics import collectives, seeds
from fbcc.basics.allocator import keep_freed_memory
from fbcc.basics.errors import Diverged
from fbcc.data.batches import Batch
from fbcc.data.stream import Task
from fbcc.methods.base import Method
from fbcc.methods.phases import Phase
from fbcc.model.model import Model
from fbcc.networks import batch_norm
from fbcc.networks.shortcuts import take_shortcuts
from fbcc.training import speed
from fbcc.training.events import EpochDone


class PhaseLearner:
    """Implements `methods.phases.Learner`."""

    def __init__(self, phase: Phase, device: torch.device, bfloat16: bool):
        # Wrapped anew for each task: modules added to a wrapped one silently drift apart between workers.
        self.module = DistributedDataParallel(phase.module) if collectives.workers() > 1 else phase.module
        self.optimiser, self.learning_rate = phase.optimiser, phase.learning_rate
        self.parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        self.device, self.bfloat16 = device, bfloat16
        self.losses: dict[str, Tensor] = {}

    def __call__(self, *inputs: Tensor | None) -> Tensor | list[Tensor] | dict[str, Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False):
            outputs = self.module(*inputs)
        if isinstance(outputs, dict):
            return {name: output.float() for name, output in outputs.items()}
        return outputs.float() if isinstance(outputs, Tensor) else [output.float() for output in outputs]

    def minimise(self, **terms: tuple[float, Tensor]) -> None:
        weighted = torch.stack([weight * loss for weight, loss in terms.values()])
        self.optimiser.zero_grad()
        # `inputs` keeps gradients out of modules that the loss passes through but another phase trains.
        weighted.sum().backward(inputs=self.parameters)
        self.optimiser.step()
        # A weight can overflow a finite loss; record that against the term.
        overflow = 0 * weighted.detach()
        self.losses = {name: loss.detach() + overflow[index] for index, (name, (_, loss)) in enumerate(terms.items())}

    def follow_schedule(self, progress: float) -> None:
        if self.learning_rate:
            for group in self.optimiser.param_groups:
                group["lr"] = self.learning_rate(progress)

    def state(self) -> dict[str, Tensor]:
        state = self.optimiser.state_dict()["state"]
        return {f"{index}.{name}": value for index, entries in state.items() for name, value in entries.items()}

    def load(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            index, name = key.split(".")
            # Fused optimisers walk memory directly, so moments need their parameter's channels-last layout back.
            like = self.parameters[int(index)]
            state.setdefault(int(index), {})[name] = value if name == "step" else torch.empty_like(like).copy_(value)
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})


class TaskTrainer:
    """Trains `model` on the task that it has just started."""

    def __init__(self, model: Model, task: Task, device: torch.device):
        take_shortcuts(model.move_to(device))
        keep_freed_memory()
        if device.type == "cuda" and collectives.workers() > 1:
            batch_norm.synchronise(model)
        method, settings = model.method, model.settings
        self.model, self.method, self.task = model, method, task
        own = model.task_inputs(task, model.task)
        self.inputs = own.replaying(method.replayed())
        self.learners = {
            name: PhaseLearner(phase, device, settings.train.uses_bfloat16(device))
            for name, phase in method.phases().items()
        }
        self.epochs = settings.train.epochs_in(model.task) if self.learners else 0
        fixed = settings.method.fixed_step
        # No bound method, whose cycle would keep a finished task's memory and CUDA graph until a collection.
        self.step: speed.Step = partial(_step, method, self.learners)
        if fixed and settings.train.compile:
            for learner in self.learners.values():  # Not as a decorator, which would import the compiler for everyone.
                learner.minimise = torch.compiler.disable(learner.minimise)  # type: ignore[method-assign]
            self.step = speed.compiled(self.step)
        if fixed and settings.train.cuda_graph and device.type == "cuda":
            for learner in self.learners.values():
                for group in learner.optimiser.param_groups:
                    group["capturable"] = True
            self.step = speed.Captured(self.step)

    @property
    def losses(self) -> dict[str, Tensor]:
        """Of the last step."""
        return _losses(self.learners)

    def run_epoch(self, epoch: int) -> EpochDone:
        """Raises Diverged if anything stopped being finite. The method's state must then be thrown away."""
        started, task, settings = time.perf_counter(), self.model.task, self.model.settings
        self.model.train()
        steps, images = [], 0
        with seeds.seeded(settings.seed, task, epoch, "dropout", collectives.rank()):
            for batch in self.inputs.epoch(epoch, settings.train.batch_size, self.epochs):
                for learner in self.learners.values():
                    learner.follow_schedule(batch.progress)
                steps.append(self.step(batch))
                images += batch.rows
        loss_weights = self.method.finish_epoch(batch)

        # Read back once an epoch, so that a GPU never waits for the host, and before anything can be saved.
        losses, names = torch.stack(steps).cpu(), list(self.losses)
        if len(faults := (~losses.isfinite()).nonzero()):
            step, term = faults[0].tolist()
            raise Diverged(f"the {names[term]} loss is not finite in task {task}, epoch {epoch}, step {step + 1}")
        for name, learner in self.learners.items():
            if not _finite(learner.module.state_dict().values()):
                raise Diverged(f"the {name}'s weights are not finite after task {task}, epoch {epoch}")
        means = dict(zip(names, losses.mean(dim=0).tolist(), strict=True))
        return EpochDone(task, epoch, means | loss_weights, images, time.perf_counter() - started)

    @torch.no_grad()
    def finish(self) -> None:
        """Leaves every worker with the same method, batch statistics included. Only the first needs the parts."""
        if collectives.rank() == 0:
            self.model.finish_task(self.inputs, self.task.recurrence, self.task.classes)
        self.model.end_task().eval()
        collectives.copy_from_first_worker(self.method.state_dict().values())


def _step(method: Method, learners: dict[str, PhaseLearner], batch: Batch) -> Tensor:
    method.step(batch, learners)
    return torch.stack(list(_losses(learners).values()))


def _losses(learners: dict[str, PhaseLearner]) -> dict[str, Tensor]:
    return {name: loss for learner in learners.values() for name, loss in learner.losses.items()}


def _finite(tensors: Iterable[Tensor]) -> bool:
    return bool(torch.stack([tensor.sum().float() for tensor in tensors]).isfinite().all())
