"""A term of your own in the teacher's loss: fbcc train digits plugins=[examples/loss.py] method.weights.spread=1"""

from torch import Tensor

import fbcc


@fbcc.loss("spread")
def spread(step) -> Tensor:
    """Every feature should vary over the batch, as in VICReg (Bardes et al., arXiv 2105.04906)."""
    deviation = (step.features.var(dim=1) + 1e-4).sqrt()
    return (1 - deviation).relu().mean()
