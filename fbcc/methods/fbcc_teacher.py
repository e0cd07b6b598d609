"""The pass through FBCC's teacher, and through all that trains with it."""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn

from fbcc.basics import collectives
from fbcc.losses import contrastive as losses
from fbcc.networks.frozen import Frozen

if TYPE_CHECKING:
    from fbcc.methods.fbcc import FBCC


class TeacherPass(nn.Module):
    """The networks that forward distillation runs, as one module that can be distributed."""

    def __init__(self, method: "FBCC"):
        super().__init__()
        self.teacher, self.projector = method.teacher, method.projector
        self.cluster_layer, self.head = method.cluster_layer, method.heads[-1]
        self.predictors, self.distillation = method.predictors, method.distillation
        self.past = cast(list[Frozen], method.past if method.predictors else [])  # Otherwise they are only anchors.
        self.old_heads = cast(list[Frozen], method.old_heads)
        self.all_heads = method.heads if method.replay else nn.ModuleList()
        self.extra = nn.ModuleList(method.extra_modules())
        shared = {id(weight) for name, weight in self.named_parameters() if not name.startswith("extra.")}
        self.extra_weights = [
            weight for weight in self.extra.parameters() if weight.requires_grad and id(weight) not in shared
        ]

    def forward(self, views: Tensor, old_rows: Tensor | None) -> dict[str, Tensor]:
        """Return outputs that are all (views, this worker's share, ...). `old_rows` is for the global batch."""
        features = self.teacher(views)
        embeddings = self.projector(features)
        probabilities = self.head(self.cluster_layer(features)).float().softmax(dim=2)
        outputs = {"features": features, "embeddings": embeddings, "probabilities": probabilities}
        for weight in self.extra_weights:  # Workers wait for a gradient of every weight, whether or not a loss uses it.
            outputs["embeddings"] = outputs["embeddings"] + 0 * weight.sum()
        if self.past:
            outputs |= self._compare_with_past(views, features, embeddings)
        if old_rows is not None:
            old_features = self.teacher(old_rows[None, collectives.worker_slice(len(old_rows))])
            outputs["all_logits"] = self._score_all_clusters(features)
            outputs["replay_logits"] = self._score_all_clusters(old_features)
        return outputs

    def _compare_with_past(self, views: Tensor, features: Tensor, embeddings: Tensor) -> dict[str, Tensor]:
        """Return outputs that are (views, share, frozen networks, ...)."""
        embeddings = self.distillation.prepare_for_predictors(embeddings)
        predictions = torch.stack([predictor(embeddings) for predictor in self.predictors], dim=2)
        past_features = [network(views) for network, _ in self.past]
        targets = [projector(past) for (_, projector), past in zip(self.past, past_features, strict=True)]
        outputs = {"predictions": predictions, "targets": torch.stack(targets, dim=2)}
        if self.old_heads:
            hidden = self.cluster_layer(features)
            old_head_losses = [
                losses.soft_cross_entropy(old_head(hidden), old_head(old_layer(past)))
                for (old_layer, old_head), past in zip(self.old_heads, past_features, strict=True)
            ]
            outputs["old_head_losses"] = torch.stack(old_head_losses, dim=2)
        return outputs

    def _score_all_clusters(self, features: Tensor) -> Tensor:
        hidden = self.cluster_layer(features)
        return torch.cat([head(hidden) for head in self.all_heads], dim=2)
