"""FNC2 with HSD: Dang et al., "Memory-efficient Continual Learning with Neural Collapse Contrastive", arXiv 2412.02865.

Each class is drawn to its own corner of a fixed simplex. Distillation moves, as a task goes on, from the soft relations
between views (IRD) to the hard relations between views and prototypes (S-PRD).
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Literal

from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.data.batches import Batch, TaskImages
from fbcc.data.files import Shape
from fbcc.errors import BadInput
from fbcc.losses import supervised as losses
from fbcc.methods.base import Frozen, Learner, Phase
from fbcc.methods.parts.alignment import Alignment
from fbcc.methods.parts.gaussians import values_kept
from fbcc.methods.parts.memories import MOST_KEPT
from fbcc.methods.parts.optimisation import one_phase
from fbcc.methods.parts.probed import Probed, ProbedSettings
from fbcc.methods.parts.supervised import FixedClassesSettings
from fbcc.networks.heads import MLP
from fbcc.networks.teachers import TeacherSettings
from fbcc.settings import Flat, Probability

FROM_TASK_2 = ("stability", "distillation", "predictor", "kappa", "zeta", "alpha")


class FNC2Settings(ProbedSettings, FixedClassesSettings):
    name: Literal["fnc2"] = "fnc2"
    buffer: int = Field(0, ge=0, le=MOST_KEPT)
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

    def alpha(self, epoch: int, epochs: int) -> float:
        """S-PRD's part of the distillation."""
        rising = max(0, min(epoch / epochs, self.alpha_stop) - self.alpha_start)
        return {"ird": 0, "sprd": 1}.get(self.stability, rising)

    def through(self, task: int) -> Flat:
        return {key: value for key, value in self.flat().items() if task > 1 or not key.startswith(FROM_TASK_2)}


class FNC2(Probed):
    settings: FNC2Settings
    prototypes: Tensor

    def __init__(self, settings: FNC2Settings, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__(settings, teacher, shape, seed, norm=True)
        if settings.capacity > settings.embedding + 1:
            raise BadInput(
                f"{settings.capacity} classes need as many prototypes, and method.embedding={settings.embedding} "
                f"fits at most {settings.embedding + 1}"
            )
        self.head = nn.Identity()  # Until there is a probe.
        self.predictor: nn.Module = nn.Identity()
        by_prototype = settings.prediction == "prototypes"
        self.alignment = Alignment(self.encoder.width, settings.embedding) if by_prototype else None
        self.last_encoder: Frozen | None = None  # Unlike `past`, it keeps its batch statistics too.
        with self.seeded("prototypes"):
            self.register_buffer("prototypes", losses.simplex(settings.capacity, settings.embedding))

    def start_task(self, clusters: int) -> None:
        settings = self.settings
        settings.require_room(sum(self.clusters) + clusters)
        super().start_task(clusters)
        if not self.alignment:
            self.new_probe()
        elif self.task > 1:
            self.last_encoder = Frozen(deepcopy(self.encoder))
        if self.task > 1 and settings.stability != "none":
            self.keep_past()
        if self.task == 2 and self.past and settings.predictor:
            with self.seeded("predictor"):
                self.predictor = MLP(settings.embedding, settings.embedding, settings.embedding)

    def phases(self) -> dict[str, Phase]:
        return one_phase(self.settings, self._outputs, self.encoder, self.projector, self.predictor, self.past)

    def _outputs(self, views: Tensor) -> list[Tensor]:
        z = normalize(self.projector(self.encoder(views)).float(), dim=2)
        return [z, self.predictor(z), self.past(views)] if self.past else [z]

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        s, network, prototypes = self.settings, learners["network"], self.prototypes[: sum(self.clusters)]
        labels, anchors, (z, *distilled) = self.of_all_views(batch, network(batch.views()))
        if s.plasticity == "fnc2":
            contrast = losses.focal_contrast(z, labels, prototypes, self.old_classes, s.temperature, s.gamma)
        else:
            contrast = losses.supervised_contrast(z, labels, s.temperature)
        terms: dict[str, tuple[float, Tensor]] = {
            s.plasticity: (1, losses.asymmetric(contrast, anchors, s.temperature))
        }
        if distilled:
            (u, past), alpha = distilled, s.alpha(self.epoch, self.epochs)
            terms["ird"] = s.distillation * (1 - alpha), losses.instance_relations(u, past, s.kappa, s.kappa_past)
            terms["sprd"] = s.distillation * alpha, losses.prototype_relations(u, past, prototypes, s.zeta, s.zeta_past)
        network.minimise(**terms)

    def changing_weights(self) -> dict[str, float]:
        return {"alpha": self.settings.alpha(self.epoch, self.epochs)} if self.past else {}

    def finish_task(self, images: TaskImages) -> None:
        if self.alignment:
            # Not the projector: under distillation its outputs miss their prototypes, and score about chance.
            if self.last_encoder:
                self.alignment.follow((self.last_encoder(chunk), self.encoder(chunk)) for chunk in images.plain())
            sizes = images.labels.bincount()
            self.alignment.learn((self.encoder(x), self.prototypes[y], 1 / sizes[y]) for x, y in images.labelled())
        super().finish_task(images)

    def predict(self, images: Tensor) -> Tensor:
        if not self.alignment:
            return super().predict(images)
        return self.alignment(self.encoder(images)) @ self.prototypes[: sum(self.clusters)].T / losses.BASE_TEMPERATURE

    def parameter_counts(self) -> dict[str, int]:
        aligning = values_kept(self.alignment) if self.alignment else 0
        return super().parameter_counts() | {"prototypes": self.prototypes.numel() + aligning}
