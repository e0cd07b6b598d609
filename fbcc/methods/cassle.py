"""CaSSLe: Fini et al., "Self-Supervised Models are Continual Learners", CVPR 2022, arXiv 2112.04215.

A predictor maps today's embedding onto the frozen past model's, scored with the base method's own kind of loss.
"""

import math
from copy import deepcopy
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from fbcc.config.schema import Probability
from fbcc.data.batches import Batch
from fbcc.losses.contrastive import ContrastForm, cassle_distillation_loss, instance_contrast
from fbcc.losses.self_supervised import barlow_twins, mean_cosine_similarity
from fbcc.methods.base import Method, Setup
from fbcc.methods.phases import Learners, LossTerms
from fbcc.methods.settings import FeatureSettings, Optimiser, Schedule
from fbcc.networks.frozen import Frozen, update_moving_average
from fbcc.networks.heads import MLP

BARLOW_SCALE = 0.1
DEFAULTS_BY_BASE = {
    "barlow": {"learning_rate": 0.3, "weight_decay": 1e-4, "embedding": 2048},
    "byol": {"learning_rate": 1.0, "hidden": 4096},
}


class CaSSLeSettings(FeatureSettings):
    takes_rows = True

    name: Literal["cassle"] = "cassle"
    base: Literal["simclr", "barlow", "byol"] = "simclr"
    """The self-supervised method. The others' published learning rates, decay and widths replace the defaults here."""
    distillation: NonNegativeFloat = 1.0
    """Weight of the distillation. 0 is plain fine-tuning, and keeps no past model."""
    temperature: PositiveFloat = 0.2
    """Temperature of SimCLR's loss."""
    momentum: Probability = 0.99
    """Momentum of BYOL's target network when a task starts. It rises to 1."""
    hidden: PositiveInt = 2048
    """Width inside the projector, and inside BYOL's predictor."""
    embedding: PositiveInt = 256
    """Width of the projector's output."""
    predictor_hidden: PositiveInt = 2048
    """Width inside the predictor of the past."""
    optimiser: Optimiser = "lars"
    learning_rate: PositiveFloat = 0.4
    weight_decay: NonNegativeFloat = 1e-5
    schedule: Schedule = "cosine"
    warm_up: float = Field(0.02, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _apply_base_defaults(cls, values: Any) -> Any:
        return DEFAULTS_BY_BASE.get(str(values.get("base")), {}) | values if isinstance(values, dict) else values


class CaSSLe(Method):
    settings: CaSSLeSettings

    def __init__(self, settings: CaSSLeSettings, setup: Setup):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        base, hidden, embedding = settings.base, settings.hidden, settings.embedding
        with self.seeded("projector"):
            inner = [hidden, hidden] if base == "barlow" else [hidden]
            self.projector = MLP(self.encoder.width, *inner, embedding, norm=base != "simclr")
            self.byol_predictor = MLP(embedding, hidden, embedding) if base == "byol" else None
        self.byol_target = Frozen(*deepcopy(self.online_network)) if base == "byol" else None
        self.past: Frozen | None = None
        self.predictor: MLP | None = None

    @property
    def online_network(self) -> nn.Sequential:
        return nn.Sequential(self.encoder, self.projector)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        settings = self.settings
        if self.task > 1 and settings.distillation:
            self.past = Frozen(*deepcopy(self.online_network))
            if not self.predictor:
                with self.seeded("predictor"):
                    self.predictor = MLP(settings.embedding, settings.predictor_hidden, settings.embedding)

    def forward(self, views: Tensor) -> list[Tensor]:
        """Return the base method's outputs and targets, and then the distillation's if there is a past model."""
        embeddings = self.projector(self.encoder(views))
        outputs = [embeddings, embeddings]
        if self.byol_predictor and self.byol_target:
            outputs = [self.byol_predictor(embeddings), self.byol_target(views)]
        if self.predictor and self.past:
            outputs += [self.predictor(embeddings), self.past(views)]
        return outputs

    def step(self, batch: Batch, learners: Learners) -> None:
        settings, network = self.settings, learners["network"]
        outputs, targets, *distilled = map(batch.gather, network(batch.views()))
        terms: LossTerms = {settings.base: (1.0, self._base_loss(outputs, targets))}
        if distilled:
            terms["distillation"] = (settings.distillation, self._distillation_loss(*distilled))
        network.minimise(**terms)
        if self.byol_target:
            momentum = 1 - (1 - settings.momentum) * (1 + math.cos(math.pi * batch.progress)) / 2
            update_moving_average(self.byol_target, self.online_network, momentum)

    def _base_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.settings.base == "simclr":
            form = ContrastForm(self.settings.temperature, positive_in_denominator=True)
            return instance_contrast(outputs, None, form)
        if self.settings.base == "barlow":
            return BARLOW_SCALE * barlow_twins(*outputs)
        return 2 * (2 - 2 * mean_cosine_similarity(outputs, targets.flip(0)))  # Summed over the two directions.

    def _distillation_loss(self, predictions: Tensor, past: Tensor) -> Tensor:
        if self.settings.base == "simclr":
            return cassle_distillation_loss(predictions, past, self.settings.temperature)
        if self.settings.base == "barlow":
            return BARLOW_SCALE * (barlow_twins(predictions[0], past[0]) + barlow_twins(predictions[1], past[1])) / 2
        return 2 - 2 * mean_cosine_similarity(predictions, past)
