"""The parts are the outputs of a linear layer, trained after each task on its images and on those kept from before."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fbcc.assigners.base import Assigner, Partition, Scores
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method
from fbcc.methods.co2l import Co2L
from fbcc.methods.phases import MOMENTUM
from fbcc.networks.sizes import count_parameters

BATCH_SIZE = 256
MILESTONES = (0.6, 0.75, 0.9)  # The shares of the epochs after which the learning rate falls.
DECAY = 0.2


class Probe(Assigner):
    def start_task(self, method: Co2L) -> None:
        super().start_task(method)
        with method.seeded("probe"):
            self.head = nn.Linear(method.encoder.width, len(self.parts))

    def fit(self, method: Co2L, images: TaskInputs, partition: Partition) -> None:
        settings = method.settings
        images = images.with_replay(images.replayed.take_first(settings.probe_buffer))
        optimiser = torch.optim.SGD(self.head.parameters(), momentum=MOMENTUM)
        for epoch in range(settings.probe_epochs):
            drops = sum(epoch >= share * settings.probe_epochs for share in MILESTONES)
            optimiser.param_groups[0]["lr"] = settings.probe_learning_rate * DECAY**drops
            for views, labels in images.iter_balanced_views(epoch, BATCH_SIZE):
                features = method.embed(views)
                with torch.enable_grad():
                    cross_entropy(self.head(features), labels).backward()
                optimiser.step()
                optimiser.zero_grad()

    def forward(self, method: Method, images: Tensor) -> Scores:
        return Scores(self.head(method.embed(images)))

    def erase(self, parts: Sequence[int]) -> None:
        self.head.weight[list(parts)] = 0

    def count_parameters_by_role(self) -> dict[str, int]:
        return {"heads": count_parameters(self)}
