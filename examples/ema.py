"""A variant of FBCC, whose teacher also predicts its own moving average: plugins=[examples/ema.py] method.name=ema"""

from copy import deepcopy

from torch import cosine_similarity, nn

import fbcc


class Settings(fbcc.FBCCSettings):
    momentum: float = 0.99
    consistency: float = 1.0


@fbcc.method("ema", Settings)
class EMA(fbcc.FBCC):
    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.average = deepcopy(self.teacher).requires_grad_(False)
        self.predictor = nn.Linear(self.teacher.width, self.teacher.width)

    def extra_losses(self, step):
        other_view = step.run(self.average).flip(0)
        similarity = cosine_similarity(self.predictor(step.features), other_view, dim=2)
        return {"consistency": (self.settings.consistency, -similarity.mean())}

    def step(self, batch, learners):
        super().step(batch, learners)
        for average, weight in zip(self.average.parameters(), self.teacher.parameters(), strict=True):
            average.lerp_(weight.detach(), 1 - self.settings.momentum)
