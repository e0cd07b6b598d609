"""LUMP: Madaan et al., "Representational Continuity for Unsupervised Continual Learning", ICLR 2022, arXiv 2110.06976.

Each batch is blended with images from a reservoir. There is no past model and no distillation.
"""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from fbcc.data.batches import Batch
from fbcc.losses.self_supervised import barlow_twins, mean_cosine_similarity
from fbcc.methods.base import Method, Setup
from fbcc.methods.memories import MAX_BUFFER, Reservoir
from fbcc.methods.phases import Learners
from fbcc.methods.settings import FeatureSettings
from fbcc.networks.heads import MLP


class LUMPSettings(FeatureSettings):
    name: Literal["lump"] = "lump"
    base: Literal["simsiam", "barlow"] = "simsiam"
    """The self-supervised method."""
    buffer: int = Field(256, ge=0, le=MAX_BUFFER)
    """Images in the reservoir. 0 is plain fine-tuning."""
    mixup: PositiveFloat = 0.4
    """Both parameters of the Beta distribution that each batch's blend is drawn from."""
    embedding: PositiveInt = 2048
    """Width of the projector's layers. SimSiam's predictor narrows to a quarter of it."""
    weight_decay: NonNegativeFloat = 5e-4


class LUMP(Method):
    settings: LUMPSettings

    def __init__(self, settings: LUMPSettings, setup: Setup):
        super().__init__(settings, setup)
        width = settings.embedding
        self.encoder = self.new_teacher()
        self.reservoir = Reservoir(settings.buffer, setup.image_shape)
        with self.seeded("projector"):
            self.projector = MLP(self.encoder.width, width, width, width, last_norm=True)
            self.predictor = MLP(width, max(1, width // 4), width) if settings.base == "simsiam" else None

    def forward(self, views: Tensor) -> list[Tensor]:
        embeddings = self.projector(self.encoder(views))
        return [embeddings, self.predictor(embeddings)] if self.predictor else [embeddings]

    def step(self, batch: Batch, learners: Learners) -> None:
        network, rng = learners["network"], batch.make_rng("mixup")
        views = batch.views()
        if self.reservoir.held:
            blend = rng.beta(self.settings.mixup, self.settings.mixup)
            old_batch = batch.with_images(self.reservoir.draw(batch.rows, rng)["images"])
            views = blend * views + (1 - blend) * old_batch.views()
        embeddings, *predictions = map(batch.gather, network(views))
        loss = -mean_cosine_similarity(predictions[0], embeddings.flip(0)) if predictions else barlow_twins(*embeddings)
        network.minimise(**{self.settings.base: (1, loss)})
        self.reservoir.offer(batch.images, rng)
