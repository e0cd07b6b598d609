"""The three ways in which FBCC's networks can be held to each other. docs/methods.md compares them.

Shapes: 2 views, B images, F frozen networks, D values in an embedding.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fbcc.losses import contrastive as losses
from fbcc.methods.fbcc_settings import FBCCSettings


@dataclass(frozen=True)
class Distillation:
    """As the paper prints it."""

    form: losses.Form

    def predictor_input(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def forward(self, predictions: Tensor, targets: Tensor, task: int) -> Tensor:
        """L_dis, from (2, B, F, D) tensors."""
        pairs = zip(predictions.unbind(2), targets.unbind(2), strict=True)
        return torch.stack([losses.distillation(*pair, self.form) for pair in pairs]).mean()

    def backward(self, copied: Tensor, embeddings: Tensor) -> Tensor:
        """L_stu's contrast, between the student's and the teacher's (2, B, D) embeddings."""
        return losses.distillation(copied, embeddings, self.form)


class AsTheAuthorsRan(Distillation):
    def predictor_input(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings, dim=2)

    def forward(self, predictions: Tensor, targets: Tensor, task: int) -> Tensor:
        pairs = zip(predictions.unbind(2), targets.unbind(2), strict=True)
        return torch.stack([losses.two_way_distillation(*pair, self.form) for pair in pairs]).sum() / task

    def backward(self, copied: Tensor, embeddings: Tensor) -> Tensor:
        return losses.two_way_distillation(normalize(copied, dim=2), normalize(embeddings, dim=2), self.form)


class FromTheTeacher(Distillation):
    """The paper's ablation, in which the one frozen network is a copy of the teacher."""

    def forward(self, predictions: Tensor, targets: Tensor, task: int) -> Tensor:
        return losses.cassle_distillation(predictions[:, :, 0], targets[:, :, 0], self.form.temperature)


def distillation_of(settings: FBCCSettings, form: losses.Form) -> Distillation:
    if settings.distill_from == "teacher":
        return FromTheTeacher(form)
    return AsTheAuthorsRan(form) if settings.distillation_form == "authors" else Distillation(form)
