"""Ways to run the same step faster."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from fbcc.data.batches import Batch

Step = Callable[[Batch], Tensor]
"""A training step, which returns its losses."""
CAPTURED_FIELDS = ("images", "view_sources", "draws")
"""The fields of a `Batch` that a captured step may read. They are copied into the graph's buffers for each step."""


def compile_step(step: Step) -> Step:
    """Compile one graph for each phase, from the augmentation to the losses. Only the updates lie between them."""
    torch.compiler.reset()  # Each task has new modules, and would use up the limit on recompiling.
    return torch.compile(step, dynamic=False)


class CapturedStep:
    """A whole step, updates included, replayed as one CUDA graph. Small networks otherwise wait on kernel launches."""

    WARM_UP_STEPS = 3  # Real steps, in which optimisers and libraries allocate what they keep.

    def __init__(self, step: Step):
        self.step, self.steps_taken = step, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Tensor:
        self.steps_taken += 1
        if self.steps_taken <= self.WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                losses = self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return losses
        if self.steps_taken == self.WARM_UP_STEPS + 1:
            self.batch = batch._replace(**{field: getattr(batch, field).clone() for field in CAPTURED_FIELDS})
            gc.collect()  # Freeing an earlier graph during the capture would spoil it.
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.losses = self.step(self.batch)
        for field in CAPTURED_FIELDS:
            getattr(self.batch, field).copy_(getattr(batch, field))
        self.graph.replay()
        return self.losses.clone()
