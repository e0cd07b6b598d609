"""LUMP: Madaan et al., "Representational Continuity for Unsupervised Continual Learning", ICLR 2022, arXiv 2110.06976.

Each batch is blended with images from a reservoir. There is no past model and no distillation.
"""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from fbcc.data.batches import Batch
from fbcc.data.files import Shape
from fbcc.losses.self_supervised import agreement, barlow_twins
from fbcc.methods.base import Learner, Phase
from fbcc.methods.parts.memories import MOST_KEPT, Reservoir
from fbcc.methods.parts.optimisation import TrainedSettings, one_phase
from fbcc.methods.parts.representation import Representation
from fbcc.networks.heads import MLP
from fbcc.networks.teachers import TeacherSettings


class LUMPSettings(TrainedSettings):
    name: Literal["lump"] = "lump"
    base: Literal["simsiam", "barlow"] = "simsiam"
    """The self-supervised method."""
    buffer: int = Field(256, ge=0, le=MOST_KEPT)
    """Images in the reservoir. 0 is plain fine-tuning."""
    mixup: PositiveFloat = 0.4
    """Both parameters of the Beta distribution that each batch's blend is drawn from."""
    embedding: PositiveInt = 2048
    """Width of the projector's layers. SimSiam's predictor narrows to a quarter of it."""
    weight_decay: NonNegativeFloat = 5e-4


class LUMP(Representation):
    def __init__(self, settings: LUMPSettings, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__(teacher, shape, seed)
        self.settings, width = settings, settings.embedding
        self.reservoir = Reservoir(settings.buffer, shape)
        with self.seeded("projector"):
            self.projector = MLP(self.encoder.width, width, width, width, last_norm=True)
            self.predictor = MLP(width, max(1, width // 4), width) if settings.base == "simsiam" else None

    def phases(self) -> dict[str, Phase]:
        return one_phase(self.settings, self._outputs, self.encoder, self.projector, self.predictor)

    def _outputs(self, views: Tensor) -> list[Tensor]:
        embeddings = self.projector(self.encoder(views))
        return [embeddings, self.predictor(embeddings)] if self.predictor else [embeddings]

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        views, random, network = batch.views(), batch.choices("mixup"), learners["network"]
        if self.reservoir.held:
            share = random.beta(self.settings.mixup, self.settings.mixup)
            views = share * views + (1 - share) * batch.of(self.reservoir.draw(batch.rows, random)["images"]).views()
        embeddings, *predictions = map(batch.gather, network(views))
        loss = -agreement(predictions[0], embeddings.flip(0)) if predictions else barlow_twins(*embeddings)
        network.minimise(**{self.settings.base: (1, loss)})
        self.reservoir.offer(batch.images, random)

    def kept_images(self) -> int:
        return self.reservoir.held
