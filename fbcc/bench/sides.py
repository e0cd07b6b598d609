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
MAX_LOADERS = 4


class Side:
    """One implementation of FBCC's step, with a model that is in its third task."""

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

    def read_clock(self) -> float:
        """Return the time once the device has finished its work."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def time_step(self, steps: int) -> float:
        """Return the mean seconds of that many steps."""
        started = self.read_clock()
        for _ in range(steps):
            self.step()
        return (self.read_clock() - started) / steps

    def read_peak_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Baseline(Side):
    def __init__(self, config: Config):
        super().__init__(config)
        dataset = plain.TwoViewDataset(self.images, config.augment)
        batches = plain.iter_batches(dataset, config.train.batch_size, min(MAX_LOADERS, self.cores), self.device)
        step = plain.PlainStep(self.method)
        self.step = lambda: step(next(batches))


class Product(Side):
    def __init__(self, config: Config):
        super().__init__(config)
        self.trainer = TaskTrainer(self.model, Task(self.images, 2, Sample(self.images, None)), self.device)
        epochs = (self.trainer.inputs.iter_batches(epoch, config.train.batch_size) for epoch in itertools.count(1))
        self.batches = itertools.chain.from_iterable(epochs)
        self.step = lambda: self.trainer.step(next(self.batches))

    def describe_hardware(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        cpu = f"{self.cores} {os.uname().machine} cores ({torch.backends.cpu.get_cpu_capability()})"
        precision = "bfloat16" if self.config.train.uses_bfloat16(self.device) else "float32"
        return {"device": torch.cuda.get_device_name() if on_gpu else cpu, "precision": precision}

    def time_phases(self, steps: int) -> dict[str, float]:
        """Return the mean seconds in each stage of an eager step. A compiled or captured one has no stages to time."""
        seconds = defaultdict[str, float](float)
        stage_started = self.read_clock()

        def end_stage(stage: str) -> None:
            nonlocal stage_started
            now = self.read_clock()
            seconds[stage] += (now - stage_started) / steps
            stage_started = now

        learners = {name: _TimedLearner(name, learner, end_stage) for name, learner in self.trainer.learners.items()}
        for batch in itertools.islice(self.batches, steps):
            self.method.step(batch, learners)
        return dict(seconds)

    def count_step_operations(self) -> int:
        with FlopCounterMode(display=False) as counter:
            self.method.step(next(self.batches), self.trainer.learners)
        return counter.get_total_flops()

    def measure_peak_rate(self) -> float:
        return measure_matrix_rate(self.device, getattr(torch, self.describe_hardware()["precision"]))


class _TimedLearner:
    def __init__(self, name: str, learner: Learner, end_stage: Callable[[str], None]):
        self.name, self.learner, self.end_stage = name, learner, end_stage

    def __call__(self, *inputs: Tensor | None) -> Any:
        self.end_stage("data and views")
        outputs = self.learner(*inputs)
        self.end_stage("teacher and frozen students, forward" if self.name == "teacher" else f"{self.name}, forward")
        return outputs

    def minimise(self, **terms: tuple[float, Tensor]) -> None:
        self.end_stage("losses")
        self.learner.minimise(**terms)
        self.end_stage(f"{self.name}, backward and update")


def measure_matrix_rate(device: torch.device, precision: torch.dtype) -> float:
    """Return the most operations a second that one large matrix product reaches."""
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=precision)
    times = [time.perf_counter()]
    for _ in range(10):
        (matrix @ matrix)[0, 0].item()  # Reading a value waits for a GPU.
        times.append(time.perf_counter())
    return 2 * side**3 / float(np.diff(times).min())
