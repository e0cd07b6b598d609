"""The one place that chooses between a task of pixels and a task of rows."""

from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import InputShape, RowShape
from fbcc.data.pixels import TaskPixels
from fbcc.data.rows import TaskRows


def choose_inputs_class(shape: InputShape) -> type[TaskInputs]:
    return TaskRows if isinstance(shape, RowShape) else TaskPixels
