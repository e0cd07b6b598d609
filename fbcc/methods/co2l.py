"""Co2L: Cha, Lee, Shin, "Contrastive Continual Learning", ICCV 2021, arXiv 2106.14413.

Supervised contrast in which stored images are only negatives, and distillation of the relations between views.
"""

from collections.abc import Mapping
from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor

from fbcc.data.batches import Batch
from fbcc.losses.supervised import asymmetric, instance_relations, supervised_contrast
from fbcc.methods.base import Learner, Phase
from fbcc.methods.parts.optimisation import one_phase
from fbcc.methods.parts.probed import Probed, ProbedSettings


class Co2LSettings(ProbedSettings):
    name: Literal["co2l"] = "co2l"
    probe_learning_rate: PositiveFloat = 1.0


class Co2L(Probed):
    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        self.new_probe()
        if self.task > 1:
            self.keep_past()

    def phases(self) -> dict[str, Phase]:
        return one_phase(self.settings, self._outputs, self.encoder, self.projector, self.past)

    def _outputs(self, views: Tensor) -> list[Tensor]:
        z = self.projector(self.encoder(views))
        return [z, self.past(views)] if self.past else [z]

    def terms(self, batch: Batch, network: Learner) -> dict[str, tuple[float, Tensor]]:
        settings = self.settings
        labels, anchors, (z, *past) = self.of_all_views(batch, network(batch.views()))
        contrast = supervised_contrast(z, labels, settings.temperature)
        terms = {"supcon": (1.0, asymmetric(contrast, anchors, settings.temperature))}
        if past:
            terms["ird"] = settings.distillation, instance_relations(z, past[0], settings.kappa, settings.kappa_past)
        return terms

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        learners["network"].minimise(**self.terms(batch, learners["network"]))
