"""Training on one task: distribution, precision and finiteness checks around a method's steps."""

import time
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
from fbcc.networks import batch_norm, precision
from fbcc.networks.shortcuts import take_shortcuts
from fbcc.training import speed
from fbcc.training.events import EpochDone


class PhaseLearner:
    """The loop's implementation of `methods.phases.Learner`."""

    def __init__(self, phase: Phase, device: torch.device, bfloat16: bool):
        # Wrapped anew for each task: modules added to a wrapped one silently drift apart between workers.
        self.module = DistributedDataParallel(phase.module) if collectives.world_size() > 1 else phase.module
        self.optimiser, self.schedule = phase.optimiser, phase.schedule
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

    def set_learning_rate(self, progress: float) -> None:
        if self.schedule:
            for group in self.optimiser.param_groups:
                group["lr"] = self.schedule(progress)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimiser's tensors, each named by its parameter's index and its role."""
        state = self.optimiser.state_dict()["state"]
        return {f"{index}.{name}": value for index, entries in state.items() for name, value in entries.items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            index, name = key.split(".")
            if name != "step":
                # Fused optimisers walk memory directly, so moments need their parameter's channels-last layout back.
                value = torch.empty_like(self.parameters[int(index)]).copy_(value)
            state.setdefault(int(index), {})[name] = value
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})


class TaskTrainer:
    """The training of `model` on the task that it has just started."""

    def __init__(self, model: Model, task: Task, device: torch.device):
        take_shortcuts(model.move_to(device))
        keep_freed_memory()
        if device.type == "cuda" and collectives.world_size() > 1:
            batch_norm.synchronise(model)
        method, settings = model.method, model.settings
        self.model, self.method, self.task = model, method, task
        self.inputs = model.task_inputs(task, model.task).with_replay(method.get_replay_images())
        self.learners = {
            name: PhaseLearner(phase, device, settings.train.uses_bfloat16(device))
            for name, phase in method.phases().items()
        }
        precision.time_kernels(enabled=bool(self.learners))
        self.epochs = settings.train.epochs_in(model.task) if self.learners else 0
        # No bound method, whose cycle would keep a finished task's memory and CUDA graph until a collection.
        self.step: speed.Step = partial(_take_step, method, self.learners)
        if settings.method.has_fixed_step and settings.train.compile:
            for learner in self.learners.values():  # Not as a decorator, which would import the compiler for everyone.
                learner.minimise = torch.compiler.disable(learner.minimise)  # type: ignore[method-assign]
            self.step = speed.compile_step(self.step)
        if settings.method.has_fixed_step and settings.train.cuda_graph and device.type == "cuda":
            for learner in self.learners.values():
                for group in learner.optimiser.param_groups:
                    group["capturable"] = True
            self.step = speed.CapturedStep(self.step)

    @property
    def losses(self) -> dict[str, Tensor]:
        """The losses of the last step."""
        return _collect_losses(self.learners)

    def run_epoch(self, epoch: int) -> EpochDone:
        """Train for an epoch. Raises Diverged if anything stopped being finite: the method's state is then useless."""
        started = time.perf_counter()
        task, settings = self.model.task, self.model.settings
        self.model.train()
        step_losses, images = [], 0
        with seeds.seeded(settings.seed, task, epoch, "dropout", collectives.rank()):
            for batch in self.inputs.iter_batches(epoch, settings.train.batch_size, self.epochs):
                for learner in self.learners.values():
                    learner.set_learning_rate(batch.progress)
                step_losses.append(self.step(batch))
                images += batch.rows
        loss_weights = self.method.finish_epoch(batch)

        # Read back once an epoch, so that a GPU never waits for the host, and before anything can be saved.
        losses = torch.stack(step_losses).cpu()
        self._check_finite(losses, epoch)
        means = dict(zip(self.losses, losses.mean(dim=0).tolist(), strict=True))
        return EpochDone(task, epoch, means | loss_weights, images, time.perf_counter() - started)

    def _check_finite(self, losses: Tensor, epoch: int) -> None:
        """Raise Diverged unless the epoch's (steps, terms) losses and all weights are finite."""
        position = f"task {self.model.task}, epoch {epoch}"
        if not losses.isfinite().all():
            step, term = (~losses.isfinite()).nonzero()[0].tolist()
            raise Diverged(f"the {list(self.losses)[term]} loss is not finite in {position}, step {step + 1}")
        for name, learner in self.learners.items():
            sums = [tensor.sum().float() for tensor in learner.module.state_dict().values()]
            if not torch.stack(sums).isfinite().all():
                raise Diverged(f"the {name}'s weights are not finite after {position}")

    @torch.no_grad()
    def finish(self) -> None:
        """End the task, with the same method and batch statistics on every worker. Only the first needs the parts."""
        precision.time_kernels(enabled=False)
        if collectives.rank() == 0:
            self.model.finish_task(self.inputs, self.task.recurrence, self.task.classes)
        self.model.end_task().eval()
        collectives.copy_from_first_worker(self.method.state_dict().values())


def _take_step(method: Method, learners: dict[str, PhaseLearner], batch: Batch) -> Tensor:
    method.step(batch, learners)
    return torch.stack(list(_collect_losses(learners).values()))


def _collect_losses(learners: dict[str, PhaseLearner]) -> dict[str, Tensor]:
    return {name: loss for learner in learners.values() for name, loss in learner.losses.items()}
