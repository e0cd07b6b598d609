"""The two things that are timed. Each lives in a process of its own, so that memory is told apart."""

import itertools
import os
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from fbcc.bench import plain
from fbcc.data.images.shape import Shape
from fbcc.data.stream import Sample, Task
from fbcc.methods.fbcc import FBCC
from fbcc.methods.phases import Learner
from fbcc.model.model import Model
from fbcc.runs.config import Config
from fbcc.runtime.placement import place
from fbcc.training.task import TaskTrainer

SHAPE = Shape(3, 32)
TASK_IMAGES = 12_000  # As in a task of CIFAR-10. They are noise, because speed does not depend on content.
WARM_UP_STEPS = 5
MOST_LOADERS = 4


class Side:
    step: Callable[[], object]

    def __init__(self, config: Config):
        placement = place(config.scale, alone=True)
        torch.set_num_threads(placement.cpus)
        self.config, self.device, self.cores = config, placement.device, placement.cpus
        self.images = np.random.default_rng(0).integers(0, 256, (TASK_IMAGES, 3, SHAPE.size, SHAPE.size), np.uint8)
        self.model = Model(config, SHAPE)
        for _ in range(3):
            self.model.start_task(2)
        self.model.to(self.device).train()
        self.method = cast(FBCC, self.model.method)
        self.method.prototypes[:4] = torch.eye(4, self.method.prototypes.shape[1])

    def now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def seconds_a_step(self, steps: int) -> float:
        started = self.now()
        for _ in range(steps):
            self.step()
        return (self.now() - started) / steps

    def peak_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Baseline(Side):
    def __init__(self, config: Config):
        super().__init__(config)
        views, loaders = plain.Views(self.images, config.augment), min(MOST_LOADERS, self.cores)
        batches, step = (
            plain.batches(views, config.train.batch_size, loaders, self.device),
            plain.PlainStep(self.method),
        )
        self.step = lambda: step(next(batches))


class Product(Side):
    def __init__(self, config: Config):
        super().__init__(config)
        self.trainer = trainer = TaskTrainer(self.model, Task(self.images, 2, Sample(self.images, None)), self.device)
        self.batches = (b for epoch in itertools.count(1) for b in trainer.inputs.epoch(epoch, config.train.batch_size))
        self.step = lambda: trainer.step(next(self.batches))

    def hardware(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        cpu = f"{self.cores} {os.uname().machine} cores ({torch.backends.cpu.get_cpu_capability()})"
        precision = "bfloat16" if self.config.train.uses_bfloat16(self.device) else "float32"
        return {"device": torch.cuda.get_device_name() if on_gpu else cpu, "precision": precision}

    def phases(self, steps: int) -> dict[str, float]:
        """Seconds in each part of an eager step. A compiled or captured one has no parts to time."""
        spent, last = defaultdict[str, float](float), self.now()

        def mark(part: str) -> None:
            nonlocal last
            spent[part] += ((now := self.now()) - last) / steps
            last = now

        learners = {name: _Timed(name, learner, mark) for name, learner in self.trainer.learners.items()}
        for batch in itertools.islice(self.batches, steps):
            self.method.step(batch, learners)
        return dict(spent)

    def operations_a_step(self) -> int:
        with FlopCounterMode(display=False) as counter:
            self.method.step(next(self.batches), self.trainer.learners)
        return counter.get_total_flops()

    def matrix_rate(self) -> float:
        return matrix_rate(self.device, getattr(torch, self.hardware()["precision"]))


class _Timed:
    def __init__(self, name: str, learner: Learner, mark: Callable[[str], None]):
        self.name, self.learner, self.mark = name, learner, mark

    def __call__(self, *inputs: Tensor | None) -> Any:
        self.mark("data and views")
        outputs = self.learner(*inputs)
        self.mark("teacher and frozen students, forward" if self.name == "teacher" else f"{self.name}, forward")
        return outputs

    def minimise(self, **terms: tuple[float, Tensor]) -> None:
        self.mark("losses")
        self.learner.minimise(**terms)
        self.mark(f"{self.name}, backward and update")


def matrix_rate(device: torch.device, precision: torch.dtype) -> float:
    """The most operations a second that one large matrix product reaches."""
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=precision)
    times = [time.perf_counter()]
    for _ in range(10):
        (matrix @ matrix)[0, 0].item()  # Reading a value waits for a GPU.
        times.append(time.perf_counter())
    return 2 * side**3 / float(np.diff(times).min())
