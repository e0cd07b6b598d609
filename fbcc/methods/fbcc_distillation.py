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
    """The distillation as the paper prints it."""

    form: losses.ContrastForm

    def prepare_for_predictors(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def teacher_loss(self, predictions: Tensor, targets: Tensor, task: int) -> Tensor:
        """Return L_dis, the forward distillation, from (2, B, F, D) tensors."""
        pairs = zip(predictions.unbind(2), targets.unbind(2), strict=True)
        return torch.stack([losses.distillation_loss(*pair, self.form) for pair in pairs]).mean()

    def student_loss(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return L_stu's contrast, the backward distillation, between the two networks' (2, B, D) embeddings."""
        return losses.distillation_loss(student, teacher, self.form)


class AuthorsDistillation(Distillation):
    """The distillation as the paper's authors ran it."""

    def prepare_for_predictors(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings, dim=2)

    def teacher_loss(self, predictions: Tensor, targets: Tensor, task: int) -> Tensor:
        pairs = zip(predictions.unbind(2), targets.unbind(2), strict=True)
        return torch.stack([losses.two_way_distillation_loss(*pair, self.form) for pair in pairs]).sum() / task

    def student_loss(self, student: Tensor, teacher: Tensor) -> Tensor:
        return losses.two_way_distillation_loss(normalize(student, dim=2), normalize(teacher, dim=2), self.form)


class TeacherCopyDistillation(Distillation):
    """The paper's ablation, in which the one frozen network is a copy of the teacher."""

    def teacher_loss(self, predictions: Tensor, targets: Tensor, task: int) -> Tensor:
        return losses.cassle_distillation_loss(predictions[:, :, 0], targets[:, :, 0], self.form.temperature)


def choose_distillation(settings: FBCCSettings, form: losses.ContrastForm) -> Distillation:
    if settings.distill_from == "teacher":
        return TeacherCopyDistillation(form)
    return AuthorsDistillation(form) if settings.distillation_form == "authors" else Distillation(form)
