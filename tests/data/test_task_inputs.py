"""Pixels and rows behind the one interface."""

import numpy as np
import pytest
import torch

from fbcc.data.augment import AugmentSettings
from fbcc.data.images.shape import Shape
from fbcc.data.inputs import RowShape
from fbcc.data.rows import TaskRows
from fbcc.data.stream import Sample, Task
from fbcc.data.task_inputs import choose_inputs_class
from fbcc.training.speed import CAPTURED_FIELDS

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 3, 8, 8), np.uint8)
ROWS = np.random.default_rng(0).standard_normal((40, 6), np.float32)


def build_inputs(inputs_class, array, **settings):
    task = Task(array, 2, Sample(array, None))
    return inputs_class.from_task(task, AugmentSettings(**settings), torch.device("cpu"), seed=0, number=1)


@pytest.fixture(params=[(Shape(3, 8), PIXELS), (RowShape(6), ROWS)], ids=["pixels", "rows"])
def inputs(request):
    shape, array = request.param
    return build_inputs(choose_inputs_class(shape), array)


def test_views_and_probes_have_the_shape_of_an_input(inputs):
    dimensions = inputs.inputs.shape[1:]
    batch_views = next(inputs.iter_batches(1, 16)).views()
    assert batch_views.shape == (2, 16, *dimensions) and not torch.equal(*batch_views)
    assert torch.cat(list(inputs.views()), dim=1).shape == (2, 40, *dimensions)
    assert inputs.make_drift_probes().shape[1:] == dimensions


def test_the_fields_that_a_cuda_graph_copies_decide_the_views(inputs):
    first, second = inputs.iter_batches(1, 16)
    buffers = first._replace(**{field: getattr(first, field).clone() for field in CAPTURED_FIELDS})
    for field in CAPTURED_FIELDS:
        assert getattr(buffers, field).stride() == getattr(first, field).stride()  # Or a step would recompile.
        getattr(buffers, field).copy_(getattr(second, field))
    assert torch.equal(buffers.views(), second.views()) and not torch.equal(first.views(), second.views())


def test_a_subclass_alone_decides_what_a_view_is():
    class NegatedSecondView(TaskRows):
        def draw_views(self, inputs, indices, generator):
            _, draws = super().draw_views(inputs, indices, generator)
            return torch.stack([inputs, -inputs]), draws

    inputs = build_inputs(NegatedSecondView, ROWS, dropout=0)
    for first, second in (next(inputs.iter_batches(1, 16)).views(), *inputs.views()):
        assert first.all() and torch.equal(first, -second)
