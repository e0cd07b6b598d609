"""The parts are the outputs of a method's own heads, which it trains with its features."""

from torch import Tensor

from fbcc.assigners.base import Assigner, Scores
from fbcc.methods.cc import CC
from fbcc.methods.classifier import Classifier
from fbcc.methods.fbcc import FBCC


class Heads(Assigner):
    def forward(self, method: FBCC | CC | Classifier, images: Tensor) -> Scores:
        return Scores(method.by_heads(images))
