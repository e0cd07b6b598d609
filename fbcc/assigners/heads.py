"""The parts are the outputs of a method's own heads, which it trains with its features."""

from typing import Protocol

from torch import Tensor

from fbcc.assigners.base import Assigner, Scores


class HasHeads(Protocol):
    def score_with_heads(self, inputs: Tensor) -> Tensor:
        """Return the (B, clusters of all tasks) log-scores."""


class Heads(Assigner):
    def forward(self, method: HasHeads, inputs: Tensor) -> Scores:
        return Scores(method.score_with_heads(inputs))
