"""GCR: Tiwari et al., "Gradient Coreset Based Replay Buffer Selection", CVPR 2022, arXiv 2111.11210.

DER++ with weighted images. After each task the buffer is the subset whose gradients best add up to those of all
its candidates: the old buffer, and a pool drawn from the task.
"""

import math
from collections import Counter
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from fbcc.data.batches import Batch, TaskInputs
from fbcc.data.inputs import apply_in_chunks
from fbcc.losses.supervised import BASE_TEMPERATURE, logit_error, supervised_contrast
from fbcc.methods.base import Setup
from fbcc.methods.classifier import Classifier, ClassifierSettings
from fbcc.methods.memories import Items, Reservoir
from fbcc.methods.phases import Learners

RIDGE = 0.5
REPLAY_TERMS = ("logit_replay", "label_replay", "contrast_replay")


class GCRSettings(ClassifierSettings):
    name: Literal["gcr"] = "gcr"
    buffer: int = Field(200, ge=1, le=10_000)
    """Images kept between tasks. During a task, the pool of candidates holds as many again."""
    logit_replay: NonNegativeFloat = 0.1
    """Alpha: weight of the error against stored logits."""
    label_replay: NonNegativeFloat = 0.5
    """Beta: weight of the cross-entropy on stored labels."""
    contrast_replay: NonNegativeFloat = 0.0
    """Gamma: weight of the supervised contrast between two views of stored images."""


class GCR(Classifier):
    settings: GCRSettings
    offered_before: Tensor
    """The number of images that earlier tasks offered to the pool."""

    def __init__(self, settings: GCRSettings, setup: Setup):
        super().__init__(settings, setup)
        extras = {"labels": torch.tensor(0), "logits": torch.zeros(settings.capacity), "weights": torch.zeros(())}
        self.coreset = Reservoir(settings.buffer, setup.image_shape, **extras)
        self.pool = Reservoir(settings.buffer, setup.image_shape, **extras)
        self.register_buffer("offered_before", torch.tensor(0))

    def step(self, batch: Batch, learners: Learners) -> None:
        settings, network, rng = self.settings, learners["network"], batch.make_rng("replay")
        weights = {term: getattr(settings, term) for term in REPLAY_TERMS if getattr(settings, term)}

        # Each replay term draws its own images.
        replays = {term: self._draw(batch.rows, rng) for term in weights if self.coreset.held or self.pool.held}
        old_batches = {term: batch.with_images(items["images"], term) for term, items in replays.items()}
        old_views = [old.views() if term == "contrast_replay" else old.weak_view() for term, old in old_batches.items()]
        (logits,), *old_logits = map(batch.gather, network(batch.weak_view(), *old_views))

        terms = {term: (weight, logits.new_zeros(())) for term, weight in weights.items()}
        for (term, items), outputs in zip(replays.items(), old_logits, strict=True):
            terms[term] = weights[term], _replay_losses(term, outputs, items) @ normalize(items["weights"], p=1, dim=0)
        network.minimise(classification=(1, cross_entropy(logits, batch.labels)), **terms)

        is_candidate = (logits.argmax(dim=1) == batch.labels) | (batch.epochs == 1)
        extras = {"labels": batch.labels, "logits": logits.detach(), "weights": logits.new_ones(batch.rows)}
        self.pool.offer(batch.images[is_candidate], rng, **_select(extras, is_candidate))

    def _draw(self, count: int, rng: np.random.Generator) -> Items:
        """Draw from the pool and the coreset, in proportion to the images that each has been offered."""
        if not self.coreset.held:
            return self.pool.draw(count, rng)
        now, before = int(self.pool.offered), int(self.offered_before)
        from_pool = min(count * now // (now + before), math.ceil(self.settings.buffer / self.task))
        return _concatenate([self.pool.draw(from_pool, rng), self.coreset.draw(count - from_pool, rng)])

    def finish_task(self, inputs: TaskInputs) -> None:
        """Choose the coreset class by class. Every task has an equal share of it, and the newest takes what is left."""
        candidates = _concatenate([self.coreset.items(), self.pool.items()])
        chosen = [_select(candidates, slice(0))]  # An empty start, which gives the result its shapes and device.
        free_places = self.settings.buffer
        for task in range(1, self.task + 1):
            places = free_places if task == self.task else self.settings.buffer // self.task
            for label, quota in _allot_places(candidates["labels"], self.get_columns(task), places).items():
                members = _select(candidates, candidates["labels"] == label)
                with self.seeded(f"coreset {label}"):
                    indices, weights = match_gradients(self._compute_gradient_products(members), quota)
                chosen.append(_select(members, indices) | {"weights": weights})
                free_places -= quota
        self.offered_before += self.pool.offered
        self.pool.erase()
        self.coreset.refill(_concatenate(chosen))

    def _compute_gradient_products(self, items: Items) -> Tensor:
        """Return the dot products of the items' gradients for the head. As outer products, those are never formed."""
        settings = self.settings
        features = apply_in_chunks(self.encoder, items["images"])
        logits = self.head(features)
        from_labels = settings.label_replay * (logits.softmax(dim=1) - one_hot(items["labels"], settings.capacity))
        from_logits = settings.logit_replay * 2 * (logits - items["logits"]) / settings.capacity
        logit_gradients = (items["weights"][:, None] * (from_labels + from_logits)).double()
        features = features.double()
        return ((logit_gradients @ logit_gradients.T) * (1 + features @ features.T)).cpu()


def _replay_losses(term: str, logits: Tensor, items: Items) -> Tensor:
    """Return each item's loss, from (views, items, classes) logits."""
    if term == "logit_replay":
        return logit_error(logits[0], items["logits"])
    if term == "label_replay":
        return cross_entropy(logits[0], items["labels"], reduction="none")
    embeddings = normalize(logits.flatten(0, 1), dim=1)
    return supervised_contrast(embeddings, items["labels"].repeat(2), BASE_TEMPERATURE).view(2, -1).sum(dim=0)


def _allot_places(labels: Tensor, classes: slice, places: int) -> dict[int, int]:
    """Give each class one place first, and share the rest in proportion to their counts."""
    counts = labels.bincount(minlength=classes.stop).tolist()
    queue = sorted(
        (rank / counts[label], label) for label in range(classes.start, classes.stop) for rank in range(counts[label])
    )
    return Counter(label for _, label in queue[:places])


def match_gradients(products: Tensor, quota: int) -> tuple[list[int], Tensor]:
    """Choose `quota` indices, and weights with which their gradients approach the sum of all.

    This is orthogonal matching pursuit, on the `products` of the gradients. Random indices fill what it leaves open.
    """
    target = products.sum(dim=1)
    weights = products.new_zeros(0)
    chosen: list[int] = []
    tried = set()
    while len(chosen) < quota:
        best = int((target - products[:, chosen] @ weights).argmax())
        if best in tried:
            break
        tried.add(best)
        chosen.append(best)
        while True:
            regularised = products[chosen][:, chosen] + RIDGE * torch.eye(len(chosen))
            weights = torch.linalg.solve(regularised, target[chosen])
            if (weights >= 0).all():
                break
            del chosen[int(weights.argmin())]
    unchosen = [index for index in torch.randperm(len(products)).tolist() if index not in chosen]
    filling = unchosen[: quota - len(chosen)]
    return chosen + filling, torch.cat([weights, torch.ones(len(filling))]).float()


def _select(items: Items, selection: Tensor | list[int] | slice) -> Items:
    return {name: values[selection] for name, values in items.items()}


def _concatenate(collections: list[Items]) -> Items:
    """Join the collections, on the first one's device."""
    first = collections[0]
    return {name: torch.cat([items[name].to(first[name].device) for items in collections]) for name in first}
