"""DER and DER++: Buzzega et al., "Dark Experience for General Continual Learning", NeurIPS 2020, arXiv 2004.07211.

A reservoir keeps images with the logits that they once had, and the network is held to those.
"""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch.nn.functional import cross_entropy

from fbcc.data.batches import Batch
from fbcc.losses.supervised import logit_error
from fbcc.methods.base import Setup
from fbcc.methods.classifier import Classifier, ClassifierSettings
from fbcc.methods.memories import MAX_BUFFER, Reservoir
from fbcc.methods.phases import Learners


class DERSettings(ClassifierSettings):
    name: Literal["der"] = "der"
    buffer: int = Field(200, ge=0, le=MAX_BUFFER)
    """Images in the reservoir. 0 is plain fine-tuning."""
    logit_replay: NonNegativeFloat = 0.3
    """Alpha: weight of the error against stored logits."""
    label_replay: NonNegativeFloat = 0.0
    """Beta: weight of the cross-entropy on stored labels. Above 0, this is DER++."""


class DER(Classifier):
    settings: DERSettings

    def __init__(self, settings: DERSettings, setup: Setup):
        super().__init__(settings, setup)
        self.reservoir = Reservoir(
            settings.buffer, setup.image_shape, labels=torch.tensor(0), logits=torch.zeros(settings.capacity)
        )

    def step(self, batch: Batch, learners: Learners) -> None:
        settings, network, rng = self.settings, learners["network"], batch.make_rng("replay")
        weights = {}
        if settings.buffer:
            weights = {"logit_replay": settings.logit_replay, "label_replay": settings.label_replay}
        weights = {term: weight for term, weight in weights.items() if weight}

        # Each replay term draws its own images from the reservoir.
        replays = {term: self.reservoir.draw(batch.rows, rng) for term in weights if self.reservoir.held}
        old_views = [batch.with_images(items["images"], term).weak_view() for term, items in replays.items()]
        logits, *old_logits = (batch.gather(outputs)[0] for outputs in network(batch.weak_view(), *old_views))

        losses = dict.fromkeys(weights, logits.new_zeros(()))
        if "logit_replay" in replays:
            losses["logit_replay"] = logit_error(old_logits[0], replays["logit_replay"]["logits"]).mean()
        if "label_replay" in replays:
            losses["label_replay"] = cross_entropy(old_logits[-1], replays["label_replay"]["labels"])
        network.minimise(
            classification=(1, cross_entropy(logits, batch.labels)),
            **{term: (weight, losses[term]) for term, weight in weights.items()},
        )
        self.reservoir.offer(batch.images, rng, labels=batch.labels, logits=logits.detach())
