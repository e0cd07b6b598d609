"""A task that holds pixels. Both views of an image are random crops of it, recoloured."""

from collections.abc import Callable

import torch
from torch import Tensor

from fbcc.clustering.neighbours import shrink_to_thumbnails
from fbcc.data.augment import AugmentSettings, strong_augment
from fbcc.data.batches import PROBE_COUNT, TaskInputs, repeat_for_views
from fbcc.data.inputs import scale_inputs


class TaskPixels(TaskInputs):
    def draw_views(self, inputs: Tensor, indices: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        draws = torch.rand(2, len(inputs), self.settings.draws_per_view, generator=generator, device=generator.device)
        return repeat_for_views(inputs), draws

    @staticmethod
    def make_views(sources: Tensor, draws: Tensor, settings: AugmentSettings) -> Tensor:
        views = strong_augment(scale_inputs(sources.flatten(0, 1)), draws.flatten(0, 1), settings)
        return views.unflatten(0, sources.shape[:2])

    def make_drift_probes(self) -> Tensor:
        """Return flipped and transposed images of the task, and patchworks of four of those.

        The task's images alone cover few of the directions that earlier tasks' parts lie in.
        """
        images = self.take(torch.randperm(len(self))[: PROBE_COUNT // 8])
        flips = ((), (2,), (3,), (2, 3))
        turned = torch.cat([oriented.flip(axes) for oriented in (images, images.transpose(2, 3)) for axes in flips])

        side = images.shape[-1]
        top_left, top_right, bottom_left, bottom_right = turned[torch.randint(len(turned), (4, PROBE_COUNT))]
        seam_row, seam_column = torch.randint(side // 4, 3 * side // 4 + 1, (2, PROBE_COUNT, 1, 1, 1)).to(self.device)
        pixel = torch.arange(side, device=self.device)
        is_above, is_left = pixel[:, None] < seam_row, pixel < seam_column
        top, bottom = top_left.where(is_left, top_right), bottom_left.where(is_left, bottom_right)
        return torch.cat([turned, top.where(is_above, bottom)])

    def embed_before_training(self, embed: Callable[[Tensor], Tensor], chunk: Tensor) -> Tensor:
        """Return thumbnails, because a network that has yet to learn these images describes them poorly."""
        return shrink_to_thumbnails(chunk)
