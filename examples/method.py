"""A method of your own: fbcc train digits plugins=[examples/method.py] method.name=simclr method.temperature=0.3"""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

import fbcc


class Settings(fbcc.MethodSettings):
    temperature: float = 0.5
    optimiser: str = "adam"
    learning_rate: float = 1e-3


@fbcc.method("simclr", Settings)
class SimCLR(fbcc.Method):
    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        self.projector = nn.Linear(self.encoder.width, 64)

    def forward(self, views):
        return self.projector(self.encoder(views))

    def step(self, batch, learners):
        network = learners["network"]
        first, second = normalize(batch.gather(network(batch.views())), dim=2)
        own = torch.arange(batch.rows, device=first.device)
        network.minimise(contrastive=(1, cross_entropy(first @ second.T / self.settings.temperature, own)))
