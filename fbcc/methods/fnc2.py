"""FNC2 with HSD: Dang et al., "Memory-efficient Continual Learning with Neural Collapse Contrastive", arXiv 2412.02865.

Each class is drawn to its own corner of a fixed simplex. Distillation moves, as a task goes on, from the soft relations
between views (IRD) to the hard relations between views and prototypes (S-PRD).
"""

from typing import Literal

from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat
from fbcc.config.schema import Probability
from fbcc.data.batches import Batch
from fbcc.losses import supervised as losses
from fbcc.methods.base import Setup
from fbcc.methods.co2l import Co2L, ProbedSettings, gather_unit_vectors, label_views
from fbcc.methods.memories import MAX_BUFFER
from fbcc.methods.phases import Learners, LossTerms
from fbcc.methods.settings import FixedClassesSettings
from fbcc.networks.heads import MLP

UNUSED_IN_TASK_1 = ("stability", "distillation", "predictor", "kappa", "zeta", "alpha")


class FNC2Settings(ProbedSettings, FixedClassesSettings):
    name: Literal["fnc2"] = "fnc2"
    buffer: int = Field(0, ge=0, le=MAX_BUFFER)
    plasticity: Literal["fnc2", "supcon"] = "fnc2"
    """`supcon` is Co2L's asymmetric loss, which knows no prototype."""
    stability: Literal["hsd", "ird", "sprd", "none"] = "hsd"
    """The distillation. `hsd` blends `ird` and `sprd`."""
    gamma: int = Field(1, ge=0, le=16)
    """The focal exponent. It is whole, because its base can be negative."""
    zeta: PositiveFloat = 0.2
    """S-PRD's temperature for today's model."""
    zeta_past: PositiveFloat = 0.1
    """S-PRD's temperature for the past model."""
    alpha_start: Probability = 0.3
    """Share of a task's epochs after which S-PRD's part of HSD rises from 0, by 1 over a whole task."""
    alpha_stop: Probability = 0.8
    """Share after which it rises no further."""
    predictor: bool = True
    """Distil through a predictor."""
    prediction: Literal["probe", "prototypes"] = "probe"
    """`prototypes` takes the nearest one, after correcting for drift. It needs no probe and no image."""

    @property
    def probed_images(self) -> int:
        return self.probe_buffer if self.prediction == "probe" else 0

    @property
    def assigners(self) -> list[str]:
        return ["probe" if self.prediction == "probe" else "alignment"]

    @property
    def distils(self) -> bool:
        return self.stability != "none"

    def alpha(self, epoch: int, epochs: int) -> float:
        """Return S-PRD's share of the distillation."""
        if self.stability != "hsd":
            return 1 if self.stability == "sprd" else 0
        return max(0, min(epoch / epochs, self.alpha_stop) - self.alpha_start)

    def prefix_settings(self, task: int) -> Flat:
        return {key: value for key, value in self.flat().items() if task > 1 or not key.startswith(UNUSED_IN_TASK_1)}


class FNC2(Co2L):
    settings: FNC2Settings
    prototypes: Tensor

    def __init__(self, settings: FNC2Settings, setup: Setup):
        super().__init__(settings, setup, norm=True)
        if settings.capacity > settings.embedding + 1:
            raise BadInput(
                f"{settings.capacity} classes need as many prototypes, and method.embedding={settings.embedding} "
                f"fits at most {settings.embedding + 1}"
            )
        self.predictor: nn.Module = nn.Identity()
        with self.seeded("prototypes"):
            self.register_buffer("prototypes", losses.random_simplex(settings.capacity, settings.embedding))

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        settings = self.settings
        settings.check_capacity(sum(self.clusters))
        if self.task == 2 and self.past and settings.predictor:
            with self.seeded("predictor"):
                self.predictor = MLP(settings.embedding, settings.embedding, settings.embedding)

    def forward(self, views: Tensor) -> list[Tensor]:
        embeddings = normalize(self.projector(self.encoder(views)).float(), dim=2)
        return [embeddings, self.predictor(embeddings), self.past(views)] if self.past else [embeddings]

    def step(self, batch: Batch, learners: Learners) -> None:
        settings, network = self.settings, learners["network"]
        temperature = settings.temperature
        prototypes = self.prototypes[: sum(self.clusters)]
        labels, is_anchor = label_views(batch)
        embeddings, *distilled = gather_unit_vectors(batch, network(batch.views()))

        if settings.plasticity == "fnc2":
            old_classes = self.task_columns.start
            contrast = losses.focal_contrast(embeddings, labels, prototypes, old_classes, temperature, settings.gamma)
        else:
            contrast = losses.supervised_contrast(embeddings, labels, temperature)
        terms: LossTerms = {settings.plasticity: (1, losses.average_over_anchors(contrast, is_anchor, temperature))}

        if distilled:
            predictions, past = distilled
            alpha = settings.alpha(batch.epoch, batch.epochs)
            if settings.stability != "sprd":
                ird = losses.instance_relation_loss(predictions, past, settings.kappa, settings.kappa_past)
                terms["ird"] = settings.distillation * (1 - alpha), ird
            if settings.stability != "ird":
                sprd = losses.prototype_relation_loss(predictions, past, prototypes, settings.zeta, settings.zeta_past)
                terms["sprd"] = settings.distillation * alpha, sprd
        network.minimise(**terms)

    def finish_epoch(self, last_batch: Batch) -> dict[str, float]:
        return {"alpha": self.settings.alpha(last_batch.epoch, last_batch.epochs)} if self.past else {}

    def count_parameters_by_role(self) -> dict[str, int]:
        return super().count_parameters_by_role() | {"prototypes": self.prototypes.numel()}
