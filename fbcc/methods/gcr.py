"""GCR: Tiwari et al., "Gradient Coreset Based Replay Buffer Selection", CVPR 2022, arXiv 2111.11210.

DER++ with weighted images. After each task the buffer is the subset whose gradients best add up to those of all
its candidates: the old buffer, and a pool drawn from the task.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from fbcc.data.batches import Batch, Replayed, TaskInputs
from fbcc.data.inputs import in_chunks
from fbcc.losses.supervised import BASE_TEMPERATURE, logit_error, supervised_contrast
from fbcc.methods.base import Setup, columns
from fbcc.methods.classifier import Classifier, ClassifierSettings
from fbcc.methods.memories import Items, Reservoir
from fbcc.methods.phases import Learner

RIDGE = 0.5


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

    def __init__(self, settings: GCRSettings, setup: Setup):
        super().__init__(settings, setup)
        known = {"labels": torch.tensor(0), "logits": torch.zeros(settings.capacity), "weights": torch.zeros(())}
        self.coreset, self.pool = (
            Reservoir(settings.buffer, setup.image_shape, **known),
            Reservoir(settings.buffer, setup.image_shape, **known),
        )
        self.register_buffer("offered_before", torch.tensor(0))

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        settings, network, random = self.settings, learners["network"], batch.choices("replay")
        weights = {t: w for t in ("logit_replay", "label_replay", "contrast_replay") if (w := getattr(settings, t))}
        draws = {term: self._draw(batch.rows, random) for term in weights if self.coreset.held or self.pool.held}
        drawn = {term: batch.of(draw["images"], term) for term, draw in draws.items()}
        views = [each.views() if term == "contrast_replay" else each.weak_view() for term, each in drawn.items()]
        (logits,), *replayed = map(batch.gather, network(batch.weak_view(), *views))

        terms = {term: (weight, logits.new_zeros(())) for term, weight in weights.items()}
        for (term, draw), outputs in zip(draws.items(), replayed, strict=True):
            terms[term] = weights[term], _replay_losses(term, outputs, draw) @ normalize(draw["weights"], p=1, dim=0)
        network.minimise(classification=(1, cross_entropy(logits, batch.labels)), **terms)

        fit = (logits.argmax(dim=1) == batch.labels) | (batch.epochs == 1)
        known = {"labels": batch.labels, "logits": logits.detach(), "weights": logits.new_ones(batch.rows)}
        self.pool.offer(batch.images[fit], random, **{name: values[fit] for name, values in known.items()})

    def _draw(self, count: int, random: np.random.Generator) -> Items:
        if not self.coreset.held:
            return self.pool.draw(count, random)
        now, before = int(self.pool.offered), int(self.offered_before)
        from_pool = min(count * now // (now + before), math.ceil(self.settings.buffer / self.task))
        return _joined([self.pool.draw(from_pool, random), self.coreset.draw(count - from_pool, random)])

    def finish_task(self, images: TaskInputs) -> None:
        candidates, kept = _joined([self.coreset.items(), self.pool.items()]), []
        room = self.settings.buffer
        for task in range(1, self.task + 1):
            classes, share = (
                columns(self.clusters, task),
                room if task == self.task else self.settings.buffer // self.task,
            )
            for label, quota in _quotas(candidates["labels"], classes, share).items():
                members = {name: values[candidates["labels"] == label] for name, values in candidates.items()}
                with self.seeded(f"coreset {label}"):
                    rows, weights = match_gradients(self._gradient_products(members), quota)
                kept.append({name: values[rows] for name, values in members.items()} | {"weights": weights})
                room -= quota
        self.offered_before += self.pool.offered
        self.pool.refill(_joined([], like=candidates))
        self.coreset.refill(_joined(kept, like=candidates))

    def _gradient_products(self, items: Items) -> Tensor:
        """Between the items' gradients for the head. Those are outer products, so they need never be formed."""
        settings, features = self.settings, in_chunks(self.encoder, items["images"])
        logits = self.head(features)
        by_label = settings.label_replay * (logits.softmax(dim=1) - one_hot(items["labels"], settings.capacity))
        by_logits = settings.logit_replay * 2 * (logits - items["logits"]) / settings.capacity
        slopes, features = (items["weights"][:, None] * (by_label + by_logits)).double(), features.double()
        return ((slopes @ slopes.T) * (1 + features @ features.T)).cpu()

    def kept(self) -> Replayed:
        return Replayed(torch.cat([self.coreset.items()["images"], self.pool.items()["images"]]))


def _replay_losses(term: str, logits: Tensor, draw: Items) -> Tensor:
    """(rows,) from (views, rows, classes) logits."""
    if term == "logit_replay":
        return logit_error(logits[0], draw["logits"])
    if term == "label_replay":
        return cross_entropy(logits[0], draw["labels"], reduction="none")
    unit = normalize(logits.flatten(0, 1), dim=1)
    return supervised_contrast(unit, draw["labels"].repeat(2), BASE_TEMPERATURE).view(2, -1).sum(dim=0)


def _quotas(labels: Tensor, classes: slice, places: int) -> dict[int, int]:
    """One for each class first, and the rest in proportion to their counts."""
    counts = labels.bincount(minlength=classes.stop).tolist()
    claims = sorted((rank / counts[c], c) for c in range(classes.start, classes.stop) for rank in range(counts[c]))
    return Counter(label for _, label in claims[:places])


def match_gradients(products: Tensor, quota: int) -> tuple[list[int], Tensor]:
    """`quota` rows, and weights with which their gradients approach the sum of all: orthogonal matching pursuit."""
    to_target, weights = products.sum(dim=1), products.new_zeros(0)
    chosen: list[int] = []
    tried = set()
    while len(chosen) < quota and (best := int((to_target - products[:, chosen] @ weights).argmax())) not in tried:
        tried.add(best)
        chosen.append(best)
        while True:
            ridged = products[chosen][:, chosen] + RIDGE * torch.eye(len(chosen))
            weights = torch.linalg.solve(ridged, to_target[chosen])
            if (weights >= 0).all():
                break
            del chosen[int(weights.argmin())]
    others = [row for row in torch.randperm(len(products)).tolist() if row not in chosen][: quota - len(chosen)]
    return chosen + others, torch.cat([weights, torch.ones(len(others))]).float()


def _joined(parts: list[Items], like: Items | None = None) -> Items:
    empty = {name: values[:0] for name, values in (like or parts[0]).items()}
    return {name: torch.cat([none, *(part[name].to(none.device) for part in parts)]) for name, none in empty.items()}
