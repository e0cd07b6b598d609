"""The interface between a method and the one training loop."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.data.batches import Batch, KeptImages, TaskInputs
from fbcc.data.images.shape import Shape
from fbcc.data.inputs import InputShape, RowShape
from fbcc.methods.memories import Reservoir
from fbcc.methods.phases import Learners, Phase, build_phase
from fbcc.methods.settings import MethodSettings, TrainedSettings
from fbcc.networks.encoder import Encoder, extract_trunk
from fbcc.networks.sizes import count_parameters
from fbcc.networks.teachers import TeacherSettings, build_row_teacher, build_teacher


class Setup(NamedTuple):
    """The context that every method is built for."""

    teacher: TeacherSettings
    shape: InputShape
    """The shape of one of the method's inputs."""
    seed: int

    @property
    def image_shape(self) -> Shape:
        """The shape, for a method that needs pixels. Raises BadInput on rows."""
        if not isinstance(self.shape, Shape):
            raise BadInput("this method needs images, and it was given embeddings")
        return self.shape

    @property
    def on_rows(self) -> bool:
        return isinstance(self.shape, RowShape)

    @property
    def row_width(self) -> int:
        """The width, for a method that needs rows. Raises BadInput on pixels."""
        if not isinstance(self.shape, RowShape):
            raise BadInput("these settings need a frozen backbone's features or embeddings, as in the preset features")
        return self.shape.width


class Description(NamedTuple):
    """The evidence that a method offers about B inputs, for an assigner that has to cluster them."""

    feature_spaces: list[Tensor]
    """The (B, D) features among which similar inputs are neighbours. With none, the one partition is final."""
    partitions: list[Tensor]
    """The (B,) labels that the method itself chooses among the newest task's clusters."""


class Trunks(NamedTuple):
    """The convolutions of the networks that a method holds, on whose features an assigner may describe parts."""

    training: list[Encoder]
    """The trunks that still train, with the teacher's first and the lightest last."""
    past: Sequence[Encoder] = ()
    """The frozen copies from earlier tasks, oldest first."""
    copied_index: int = 0
    """The index in `training` of the trunk that `past` holds copies of."""


class Method(nn.Module):
    """A way of learning features.

    For each task the loop calls `start_task`, `phases`, `step` on every batch, and `finish_task`.

    Only `start_task` adds or drops modules and tensors. Replaying it therefore gives the shapes that a checkpoint
    fills, and one worker's `finish_task` can be copied to the others.

    A setting that is not read by the end of the second task's first epoch counts as having no effect, and a search
    or study over it is refused. So read one that matters later all the same.

    The defaults suit a method with an `encoder`, and a `forward` that runs everything it trains.
    """

    encoder: Encoder

    def __init__(self, settings: MethodSettings, setup: Setup):
        super().__init__()
        self.settings, self.setup = settings, setup
        self.clusters: list[int] = []  # The number of clusters in each task so far.

    @property
    def task(self) -> int:
        """The newest task's number, from 1."""
        return len(self.clusters)

    @property
    def task_columns(self) -> slice:
        """The place of the newest task's outputs among those of all tasks."""
        return self.get_columns(self.task)

    def get_columns(self, task: int) -> slice:
        """Return where a task's outputs are among those of all tasks. Later tasks never move them."""
        return slice(sum(self.clusters[: task - 1]), sum(self.clusters[:task]))

    def seeded(self, purpose: str) -> AbstractContextManager[None]:
        """Return a context in which torch's global random stream depends only on the seed, task and `purpose`."""
        return seeds.seeded(self.setup.seed, self.task, purpose)

    def new_teacher(self) -> Encoder:
        """Build the network that `teacher.*` describes, for this method's inputs."""
        setup = self.setup
        with self.seeded("teacher"):
            if setup.on_rows and self.settings.takes_rows:
                return build_row_teacher(setup.teacher, setup.row_width)
            return build_teacher(setup.teacher, setup.image_shape.channels, setup.image_shape.size)

    def start_task(self, clusters: int) -> None:
        if self.task and self.settings.offline:
            raise BadInput(f"{self.settings.name} learns all its images at once, so a task cannot be added to it")
        self.clusters.append(clusters)

    def phases(self) -> dict[str, Phase]:
        """Return what the current task trains, with fresh optimisers. With no phase, the loop takes no step."""
        return {"network": build_phase(self, self.settings)} if isinstance(self.settings, TrainedSettings) else {}

    def get_replay_images(self) -> KeptImages:
        """Return the old images to shuffle in among the task's own."""
        return KeptImages()

    def step(self, batch: Batch, learners: Learners) -> None:
        raise NotImplementedError(f"{self.settings.name} defines no step")

    def finish_epoch(self, last_batch: Batch) -> dict[str, float]:
        """Return any loss weights that are not settings, to record beside the losses. Runs on every worker."""
        return {}

    def finish_task(self, inputs: TaskInputs) -> None:
        """Keep what outlives the task. Runs on one worker, in eval mode, without gradients."""

    def embed(self, inputs: Tensor) -> Tensor:
        """Return the (B, width) features of B scaled inputs."""
        return normalize(self.encoder(inputs), dim=1)

    def describe(self, inputs: Tensor) -> Description:
        return Description([self.embed(inputs)], [])

    def get_trunks(self) -> Trunks:
        return Trunks([extract_trunk(self.encoder)])

    def pad_old_features(self, features: Tensor) -> Tensor:
        """Return features from before the newest task at today's width, which differs only where features grow."""
        return features

    def score_by_network(self, inputs: Tensor) -> dict[str, Tensor]:
        """Return each network's logits for the newest task's clusters, if there are several to compare."""
        return {}

    def get_kept_images(self) -> KeptImages:
        """Return every image that the method holds. By default, those are in its reservoirs."""
        images = [child.items()["images"] for child in self.children() if isinstance(child, Reservoir)]
        return KeptImages(torch.cat(images)) if images else KeptImages()

    def count_parameters_by_role(self) -> dict[str, int]:
        """Return the number of values kept, by what they are for."""
        copies = sum(parameter.numel() for parameter in self.parameters() if not parameter.requires_grad)
        heads = count_parameters(self.head) if hasattr(self, "head") else 0  # type: ignore[arg-type]
        counts = {"teacher": count_parameters(self.encoder), "students": 0, "heads": heads, "copies": copies}
        return counts | {"projectors": count_parameters(self) - sum(counts.values())}
