"""The common ground of DER, GCR, iCaRL, OCD-Net and joint training. Their clusters are classes, in the tasks' order."""

from torch import Tensor, nn

from fbcc.methods.base import Method, Setup
from fbcc.methods.settings import FixedClassesSettings


class ClassifierSettings(FixedClassesSettings):
    default_assigner = "heads"


class Classifier(Method):
    """An encoder and one linear layer, which covers every class from the start."""

    settings: ClassifierSettings

    def __init__(self, settings: ClassifierSettings, setup: Setup):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        with self.seeded("head"):
            self.head = nn.Linear(self.encoder.width, settings.capacity)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        self.settings.check_capacity(sum(self.clusters))

    def forward(self, *passes: Tensor) -> list[Tensor]:
        """Return the logits of each (views, B, C, S, S) pass apart, so that each has batch statistics of its own."""
        return [self.head(self.encoder(views)) for views in passes]

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def score_with_heads(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))[:, : sum(self.clusters)]
