"""CCL: Lin, Wang, Lin, "Continual Contrastive Learning for Image Classification", ICME 2022, arXiv 2107.01776.

MoCo v2 that rehearses a few steady images of each cluster. Their keys fill a second queue of negatives, and a slow
copy of the network (the paper's teacher) holds their similarities in place.
"""

from copy import deepcopy
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.basics import seeds
from fbcc.clustering.partition import fit_k_means
from fbcc.config.schema import Probability
from fbcc.data.batches import Batch, KeptImages, TaskInputs
from fbcc.data.inputs import scale_inputs
from fbcc.losses.self_supervised import queue_contrast, relation_distillation, relation_log_probabilities
from fbcc.methods.base import Method, Setup
from fbcc.methods.memories import Queue
from fbcc.methods.phases import Learners
from fbcc.methods.settings import FeatureSettings, Schedule
from fbcc.networks.frozen import Frozen, update_moving_average
from fbcc.networks.heads import EMBEDDING_WIDTH, build_instance_projector

RELATION_TEMPERATURE = 0.07
PAST_TEMPERATURE = 0.04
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
    """Weight of the contrast with the keys of kept images."""
    distillation: NonNegativeFloat = 0.1
    """Weight of the self-distillation on kept images."""
    temperature: PositiveFloat = 0.2
    """Temperature of both contrasts."""
    momentum: Probability = 0.999
    """Momentum of the key encoder, at each step."""
    weight_decay: NonNegativeFloat = 1e-4
    schedule: Schedule = "cosine"


class CCL(Method):
    settings: CCLSettings
    exemplars: Tensor
    """The (slots, C, S, S) kept images as bytes, with the same number of slots for every cluster."""
    filled: Tensor
    """A mask of the slots that hold an image, because a cluster may have too few."""

    def __init__(self, settings: CCLSettings, setup: Setup):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        with self.seeded("projector"):
            self.projector = build_instance_projector(self.encoder.width)
            self.queue = Queue(settings.queue, EMBEDDING_WIDTH)
            self.old_queue = Queue(settings.old_queue, EMBEDDING_WIDTH)
        self.past: Frozen | None = None
        self.register_buffer("exemplars", torch.zeros(0, *setup.image_shape.dimensions, dtype=torch.uint8))
        self.register_buffer("filled", torch.zeros(0, dtype=torch.bool))

    @property
    def query_network(self) -> nn.Sequential:
        return nn.Sequential(self.encoder, self.projector)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        self.key = Frozen(*deepcopy(self.query_network))
        if self.task > 1:
            self.past = deepcopy(self.key)
        if self.task == 2:
            self.old_queue.push(self.queue.keys)
        slots = clusters * self.settings.exemplars
        self.exemplars = torch.cat([self.exemplars, self.exemplars.new_zeros(slots, *self.exemplars.shape[1:])])
        self.filled = torch.cat([self.filled, self.filled.new_zeros(slots)])

    def get_replay_images(self) -> KeptImages:
        return self.get_kept_images()

    def forward(self, views: Tensor, old_images: Tensor) -> list[Tensor]:
        """Return the queries and keys, and then what distillation needs if the batch has replayed images.

        `old_images` holds the first view and the plain image of every replayed image in the global batch.
        """
        embeddings = self.query_network(torch.cat([views[0], old_images[1]]))
        queries, plain_queries = embeddings.split([views.shape[1], old_images.shape[1]])
        pairs = torch.stack([queries, self.key(views[1])])
        return [pairs, plain_queries, self.past(old_images)] if self.past and len(plain_queries) else [pairs]

    def step(self, batch: Batch, learners: Learners) -> None:
        settings, network = self.settings, learners["network"]
        update_moving_average(self.key, self.query_network, settings.momentum)
        pairs, *distilled = network(batch.views(), self._stack_old_images(batch))
        queries, keys = normalize(batch.gather(pairs), dim=2)
        keys = keys.detach()

        terms = {"contrastive": (1.0, queue_contrast(queries, keys, self.queue.keys, settings.temperature))}
        if self.past:
            old_contrast = queue_contrast(queries, keys, self.old_queue.keys, settings.temperature)
            terms["old_contrast"] = (settings.old_contrast, old_contrast)
            old_queries = queries[batch.is_replayed]
            loss = self._distillation_loss(old_queries, *distilled) if distilled else queries.new_zeros(())
            terms["distillation"] = (settings.distillation, loss)
        network.minimise(**terms)
        self.queue.push(keys)
        self.old_queue.push(keys[batch.is_replayed])

    def _stack_old_images(self, batch: Batch) -> Tensor:
        plain = scale_inputs(batch.images[batch.is_replayed])
        sources, draws = batch.view_sources[:, batch.is_replayed], batch.draws[:, batch.is_replayed]
        first_views = batch.make_views(sources, draws, batch.settings)[0] if len(plain) else plain
        return torch.stack([first_views, plain])

    def _distillation_loss(self, queries: Tensor, plain_queries: Tensor, past: Tensor) -> Tensor:
        current = relation_log_probabilities(queries, plain_queries, RELATION_TEMPERATURE)
        return relation_distillation(current, relation_log_probabilities(past[0], past[1], PAST_TEMPERATURE))

    def finish_epoch(self, last_batch: Batch) -> dict[str, float]:
        if self.past:
            update_moving_average(self.past, self.query_network, PAST_MOMENTUM)
        return {}

    def finish_task(self, inputs: TaskInputs) -> None:
        """Cluster the task with k-means, and keep the images of each cluster whose views vary least."""
        embeddings, variances = self._measure_view_variance(inputs)
        seed = seeds.derive(self.setup.seed, self.task)
        labels = torch.from_numpy(fit_k_means(embeddings, self.clusters[-1], seed, starts=10).labels_)
        for cluster in range(self.clusters[-1]):
            members = (labels == cluster).nonzero()[:, 0]
            steadiest = members[variances[members].argsort(stable=True)[: self.settings.exemplars]]
            first_slot = (self.task_columns.start + cluster) * self.settings.exemplars
            slots = slice(first_slot, first_slot + len(steadiest))
            self.exemplars[slots] = inputs.take(steadiest)
            self.filled[slots] = True

    def _measure_view_variance(self, inputs: TaskInputs) -> tuple[Tensor, Tensor]:
        """Return each image's plain embedding, and how far that and its views' lie from their mean."""
        plain, variances = [], []
        for chunk, *pairs in zip(inputs.iter_chunks(), *map(inputs.views, range(PAIRS_OF_VIEWS)), strict=True):
            embeddings = normalize(self.query_network(torch.cat([chunk[None], *pairs])), dim=2).cpu()
            plain.append(embeddings[0])
            variances.append((embeddings - normalize(embeddings.mean(dim=0), dim=1)).square().sum(dim=(0, 2)))
        return torch.cat(plain), torch.cat(variances)

    def get_kept_images(self) -> KeptImages:
        return KeptImages(self.exemplars[self.filled])

    def count_parameters_by_role(self) -> dict[str, int]:
        return super().count_parameters_by_role() | {"queues": self.queue.keys.numel() + self.old_queue.keys.numel()}
