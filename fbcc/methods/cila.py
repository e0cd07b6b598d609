"""CILA: Wen et al., "Provable Contrastive Continual Learning", ICML 2024, arXiv 2405.18756.

Co2L, with distillation weighted by how large it has been beside the contrast in earlier tasks.
"""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fbcc.data.batches import Batch, TaskInputs
from fbcc.losses.supervised import BASE_TEMPERATURE
from fbcc.methods.base import Setup
from fbcc.methods.co2l import Co2L, ProbedSettings
from fbcc.methods.phases import Learners


class CILASettings(ProbedSettings):
    name: Literal["cila"] = "cila"
    balance: PositiveFloat = 2.0
    """k, which multiplies the ratio of the losses. That ratio is a little below 1, so 1 would give Co2L."""
    probe_learning_rate: PositiveFloat = 1.0


class CILA(Co2L):
    settings: CILASettings
    earlier: Tensor
    """The mean contrast and mean distillation of each finished task from the second on, summed over those tasks."""
    current: Tensor
    """This task's summed contrast, summed distillation, and number of steps."""

    def __init__(self, settings: CILASettings, setup: Setup):
        super().__init__(settings, setup)
        self.register_buffer("earlier", torch.zeros(2))
        self.register_buffer("current", torch.zeros(3))

    @property
    def distillation_weight(self) -> float:
        """The paper's lambda. The contrast counts without its factor temperature / 0.07, which would hold this at 1."""
        contrast, distillation = self.earlier.tolist()
        contrast *= BASE_TEMPERATURE / self.settings.temperature
        ratio = distillation / contrast if contrast else 0
        return self.settings.distillation * max(1, self.settings.balance * ratio)

    def step(self, batch: Batch, learners: Learners) -> None:
        terms = self.compute_terms(batch, learners["network"])
        if self.past:
            _, contrast = terms["supcon"]
            _, distillation = terms["ird"]
            terms["ird"] = self.distillation_weight, distillation
            self.current += torch.stack([contrast, distillation, torch.ones_like(contrast)]).detach()
        learners["network"].minimise(**terms)

    def finish_epoch(self, last_batch: Batch) -> dict[str, float]:
        return {"lambda": self.distillation_weight} if self.past else {}

    def finish_task(self, inputs: TaskInputs) -> None:
        super().finish_task(inputs)
        self.earlier += self.current[:2] / self.current[2].clamp_min(1)
        self.current.zero_()
