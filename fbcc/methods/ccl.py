"""CCL: Lin, Wang, Lin, "Continual Contrastive Learning for Image Classification", ICME 2022, arXiv 2107.01776.

MoCo v2 that rehearses a few steady images of each cluster. Their keys fill a second queue of negatives, and a slow
copy of the network (the paper's teacher) holds their similarities in place.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.basics import seeds
from fbcc.clustering.partition import fitted_k_means
from fbcc.config.schema import Probability
from fbcc.data.batches import Batch, Replayed, TaskInputs, two_views
from fbcc.data.inputs import scaled
from fbcc.losses.self_supervised import queue_contrast, relation_distillation, relations
from fbcc.methods.base import Method, Setup, columns
from fbcc.methods.memories import Queue
from fbcc.methods.phases import Learner
from fbcc.methods.settings import FeatureSettings, Schedule
from fbcc.networks.frozen import Frozen, follow
from fbcc.networks.heads import EMBEDDING, instance_projector

RELATION_TEMPERATURE, PAST_TEMPERATURE = 0.07, 0.04
PAST_MOMENTUM = 0.996
PAIRS_OF_VIEWS = 3  # To judge how steady an image's embedding is.


class CCLSettings(FeatureSettings):
    name: Literal["ccl"] = "ccl"
    exemplars: int = Field(20, ge=0, le=10_000)
    """Images kept from each cluster of every task."""
    queue: int = Field(4096, ge=1, le=2**20)
    """Keys held as negatives. Keep it well below a task's size."""
    old_queue: int = Field(256, ge=1, le=2**20)
    """Keys of kept images held as further negatives."""
    old_contrast: NonNegativeFloat = 0.1
    """Weight of the contrast with those."""
    distillation: NonNegativeFloat = 0.1
    """Weight of the self-distillation on kept images."""
    temperature: PositiveFloat = 0.2
    """Of both contrasts."""
    momentum: Probability = 0.999
    """Of the key encoder, at each step."""
    weight_decay: NonNegativeFloat = 1e-4
    schedule: Schedule = "cosine"


class CCL(Method):
    settings: CCLSettings
    exemplars: Tensor
    """(slots, C, S, S) bytes, with the same number of slots for every cluster."""
    filled: Tensor
    """Which of those hold an image: a cluster may have too few."""

    def __init__(self, settings: CCLSettings, setup: Setup):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        with self.seeded("projector"):
            self.projector = instance_projector(self.encoder.width)
            self.queue, self.old_queue = Queue(settings.queue, EMBEDDING), Queue(settings.old_queue, EMBEDDING)
        self.past: Frozen | None = None
        self.register_buffer("exemplars", torch.zeros(0, *setup.image_shape.dimensions, dtype=torch.uint8))
        self.register_buffer("filled", torch.zeros(0, dtype=torch.bool))

    def _query(self) -> nn.Sequential:
        return nn.Sequential(self.encoder, self.projector)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        self.key = Frozen(*deepcopy(self._query()))
        if self.task > 1:
            self.past = deepcopy(self.key)
        if self.task == 2:
            self.old_queue.push(self.queue.keys)
        slots = clusters * self.settings.exemplars
        self.exemplars = torch.cat([self.exemplars, self.exemplars.new_zeros(slots, *self.exemplars.shape[1:])])
        self.filled = torch.cat([self.filled, self.filled.new_zeros(slots)])

    def replayed(self) -> Replayed:
        return self.kept()

    def forward(self, views: Tensor, old: Tensor) -> list[Tensor]:
        """`old` is the first view and the plain image of every kept image in the global batch."""
        queries, plain = self._query()(torch.cat([views[0], old[1]])).split([views.shape[1], old.shape[1]])
        pairs = torch.stack([queries, self.key(views[1])])
        return [pairs, plain, self.past(old)] if self.past and len(plain) else [pairs]

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        settings, network, old = self.settings, learners["network"], batch.replayed
        follow(self.key, self._query(), settings.momentum)
        pairs, *kept = network(batch.views(), self._old_images(batch))
        queries, keys = normalize(batch.gather(pairs), dim=2)
        keys = keys.detach()

        terms = {"contrastive": (1.0, queue_contrast(queries, keys, self.queue.keys, settings.temperature))}
        if self.past:
            old_contrast = queue_contrast(queries, keys, self.old_queue.keys, settings.temperature)
            terms["old_contrast"] = (settings.old_contrast, old_contrast)
            drift = self._distillation(queries[old], *kept) if kept else queries.new_zeros(())
            terms["distillation"] = (settings.distillation, drift)
        network.minimise(**terms)
        self.queue.push(keys)
        self.old_queue.push(keys[old])

    def _old_images(self, batch: Batch) -> Tensor:
        plain = scaled(batch.images[batch.replayed])
        first = two_views(plain, batch.draws[:, batch.replayed], batch.settings)[0] if len(plain) else plain
        return torch.stack([first, plain])

    def _distillation(self, queries: Tensor, plain: Tensor, past: Tensor) -> Tensor:
        ours = relations(queries, plain, RELATION_TEMPERATURE)
        return relation_distillation(ours, relations(past[0], past[1], PAST_TEMPERATURE))

    def finish_epoch(self, last: Batch) -> dict[str, float]:
        if self.past:
            follow(self.past, self._query(), PAST_MOMENTUM)
        return {}

    def finish_task(self, images: TaskInputs) -> None:
        plain, variance = self._steadiness(images)
        seed = seeds.derive(self.setup.seed, self.task)
        assigned = torch.from_numpy(fitted_k_means(plain, self.clusters[-1], seed, starts=10).labels_)
        for cluster in range(self.clusters[-1]):
            members = (assigned == cluster).nonzero()[:, 0]
            steadiest = members[variance[members].argsort(stable=True)[: self.settings.exemplars]]
            first = (columns(self.clusters, self.task).start + cluster) * self.settings.exemplars
            slots = slice(first, first + len(steadiest))
            self.exemplars[slots], self.filled[slots] = images.take(steadiest), True

    def _steadiness(self, images: TaskInputs) -> tuple[Tensor, Tensor]:
        """Each image's plain embedding, and how far that and its views' lie from their mean."""
        plain, variance = [], []
        for chunk, *pairs in zip(images.plain(), *map(images.views, range(PAIRS_OF_VIEWS)), strict=True):
            embeddings = normalize(self._query()(torch.cat([chunk[None], *pairs])), dim=2).cpu()
            plain.append(embeddings[0])
            variance.append((embeddings - normalize(embeddings.mean(dim=0), dim=1)).square().sum(dim=(0, 2)))
        return torch.cat(plain), torch.cat(variance)

    def kept(self) -> Replayed:
        return Replayed(self.exemplars[self.filled])

    def erase_memories(self) -> None:
        super().erase_memories()
        self.exemplars.zero_()
        self.filled.zero_()

    def parameter_counts(self) -> dict[str, int]:
        return super().parameter_counts() | {"queues": self.queue.keys.numel() + self.old_queue.keys.numel()}
