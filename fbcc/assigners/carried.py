"""The parts are Gaussians that are carried along as the features drift. No image is kept, and no network per task.

Every network that the method holds anyway describes each part: the teacher, the student in training, and the frozen
students. The first two move, so after each task their Gaussians are carried from the old features to the new. A frozen
student stays put, which anchors the parts for as long as it is held. That is how M acts on the score.
"""

import math
from copy import deepcopy
from statistics import fmean
from typing import cast

import torch
from torch import Tensor, nn

from fbcc.assigners.base import Assigner, Scores
from fbcc.assigners.split import embedded, of_sample, split
from fbcc.data.batches import TaskImages, chunk_length
from fbcc.grouping.gaussians import USUAL_SHARE, PooledGaussians
from fbcc.methods.base import Method, columns
from fbcc.methods.fbcc import FBCC
from fbcc.networks.encoder import Encoder, trunk_of
from fbcc.networks.frozen import Frozen
from fbcc.networks.sizes import values_kept

SHRINKAGE = 0.03
PULL = 1e-3
PROBES = 2000
"""Of each kind: turned images, and patchworks."""


class Carried(Assigner):
    radius: Tensor
    """Within which the newest task's images usually lie. The parts share it, as they share their covariance."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.register_buffer("radius", torch.ones(()))
        self.moving = nn.ModuleList(PooledGaussians(each.width, SHRINKAGE) for each in _moving(method))
        self.anchored = nn.ModuleList()
        self.previous = nn.ModuleList()  # The moving networks as the last task left them.

    def start_task(self, method: Method) -> None:
        if method.task > 1:
            self.previous = nn.ModuleList(Frozen(deepcopy(network)) for network in _moving(method))
        if isinstance(method, FBCC) and method.frozen:
            # The newest frozen network is a copy of a moving one, so that one's Gaussians are true of it.
            self.anchored.append(deepcopy(self.moving[1 if method.from_students else 0]))
            del self.anchored[: -len(method.frozen)]
        for density in self._densities():
            density.grow(method.clusters[-1])

    def finish_task(self, method: Method, images: TaskImages) -> None:
        if self.previous:
            probes = _probes(images).split(chunk_length(method.setup.shape.size))
            for density, *networks in zip(self._densities(), self.previous, _moving(method), strict=False):
                before, after = (torch.cat([network(chunk / 255) for chunk in probes]) for network in networks)
                density.carry(before, after, PULL)
        for density, network in zip(self._densities(), _networks(method), strict=True):
            density.add(of_sample(network, images), split(method, images), columns(method.clusters, method.task))
        nearest = of_sample(lambda chunk: torch.stack(self._distances(method, chunk)).mean(dim=0).amin(dim=1), images)
        self.radius.copy_(nearest.quantile(USUAL_SHARE).clamp_min(1e-8))

    def end_task(self) -> None:
        self.previous = nn.ModuleList()

    def forward(self, method: Method, images: Tensor) -> Scores:
        distances = self._distances(method, images)
        each = torch.stack(
            [density.log_likelihoods(own) for density, own in zip(self._densities(), distances, strict=True)]
        )
        # The networks see the same image, so they are far from independent witnesses: average them.
        width = fmean(len(density.factor) for density in self._densities())
        return Scores(each.mean(dim=0) / (math.sqrt(width) / 2), torch.stack(distances).mean(dim=0) / self.radius)

    def make_room_for_corrections(self, count: int) -> None:
        for density in self._densities():
            density.make_room_for_corrections(count)
        self.corrections += count

    def correct(self, method: Method, images: Tensor, towards: int, exactly: bool) -> None:
        for density, network in zip(self._densities(), _networks(method), strict=True):
            density.correct(embedded(network, images), towards, exactly)

    def _distances(self, method: Method, images: Tensor) -> list[Tensor]:
        pairs = zip(self._densities(), _networks(method), strict=True)
        return [density.distances(network(images)) for density, network in pairs]

    def parameter_counts(self) -> dict[str, int]:
        return {"carried": values_kept(self)}

    def _densities(self) -> list[PooledGaussians]:
        return cast(list[PooledGaussians], [*self.moving, *self.anchored])


def _moving(method: Method) -> list[Encoder]:
    if isinstance(method, FBCC):
        return [trunk_of(network) for network in (method.teacher, method.student) if network]
    return [trunk_of(method.encoder)]


def _networks(method: Method) -> list[Encoder]:
    frozen = cast(list[Frozen], method.frozen) if isinstance(method, FBCC) else []
    return [*_moving(method), *(trunk_of(cast(Encoder, pair[0])) for pair in frozen)]


def _probes(images: TaskImages) -> Tensor:
    """Images on which to watch the drift. A task's own cover few of the directions that earlier tasks' parts lie in.

    So they are flipped and transposed, and also cut into four and patched together.
    """
    own = images.take(torch.randperm(len(images))[: PROBES // 8])
    turned = torch.cat([each.flip(axes) for each in (own, own.transpose(2, 3)) for axes in ((), (2,), (3,), (2, 3))])
    side = own.shape[-1]
    pieces = turned[torch.randint(len(turned), (4, PROBES))]
    row, column = torch.randint(side // 4, 3 * side // 4 + 1, (2, PROBES, 1, 1, 1)).to(own.device)
    pixel = torch.arange(side, device=own.device)
    above, left = pixel[:, None] < row, pixel < column
    return torch.cat([turned, pieces[0].where(left, pieces[1]).where(above, pieces[2].where(left, pieces[3]))])
