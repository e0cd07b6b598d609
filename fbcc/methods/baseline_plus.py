"""Baseline++, from the same paper as Baseline: arXiv 2303.15975.

A joint head over all tasks learns the clusters that the task's own head finds, and made-up rows of the earlier ones.
"""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fbcc.basics import collectives
from fbcc.data.batches import Batch, TaskInputs
from fbcc.methods.base import Setup
from fbcc.methods.baseline import Baseline, BaselineSettings
from fbcc.methods.phases import Learners
from fbcc.methods.replay import Replay
from fbcc.networks.heads import CosineHead
from fbcc.networks.sizes import count_stored_values


class BaselinePlusSettings(BaselineSettings):
    name: Literal["baseline++"] = "baseline++"  # type: ignore[assignment]
    replay: NonNegativeFloat = 1.0
    """Weight of the joint head's loss on made-up rows of earlier clusters."""


class BaselinePlus(Baseline):
    settings: BaselinePlusSettings

    def __init__(self, settings: BaselinePlusSettings, setup: Setup):
        super().__init__(settings, setup)
        self.joint = nn.ModuleList()  # The joint head, in a piece for each task.
        self.replay = Replay(setup.row_width, diagonal=True)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        self.replay.start_task(clusters)
        with self.seeded("joint head"):
            self.joint.append(CosineHead(self.setup.row_width, clusters))

    def forward(self, views: Tensor, *replayed: Tensor) -> list[Tensor]:
        return [self.heads[-1](views), *map(self.score_with_heads, (views, *replayed))]

    def step(self, batch: Batch, learners: Learners) -> None:
        network = learners["network"]
        inputs = [batch.views()]
        if self.task > 1:
            old_rows, old_labels = self.replay.sample(batch)
            inputs.append(old_rows[None, collectives.worker_slice(batch.rows)])
        cosines, joint_logits, *replay_logits = map(batch.gather, network(*inputs))

        pseudo_labels = cosines.argmax(dim=2) + self.task_columns.start
        terms = {
            "swapped": (1.0, self.swapped_loss(cosines)),
            "joint": (1.0, cross_entropy(joint_logits.flatten(0, 1), pseudo_labels.flatten())),
        }
        if replay_logits:
            terms["replay"] = (self.settings.replay, cross_entropy(replay_logits[0][0], old_labels))
        network.minimise(**terms)

    def finish_task(self, inputs: TaskInputs) -> None:
        self.replay.fit(inputs, self.heads[-1], self.task_columns)

    def score_with_heads(self, rows: Tensor) -> Tensor:
        return torch.cat([head(rows) for head in self.joint], dim=-1) / self.settings.temperature

    def count_parameters_by_role(self) -> dict[str, int]:
        return super().count_parameters_by_role() | {"replay": count_stored_values(self.replay)}
