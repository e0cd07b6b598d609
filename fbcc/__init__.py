"""Continual clustering of images with forward-backward knowledge distillation.

The names in `__all__` are the whole public Python interface.
"""

from typing import TYPE_CHECKING, Any

from fbcc.errors import BadInput, RunFailed
from fbcc.version import __version__

if TYPE_CHECKING:
    from fbcc.models.clusterer import ContinualClusterer

__all__ = ["BadInput", "ContinualClusterer", "RunFailed", "__version__"]


def __getattr__(name: str) -> Any:
    if name != "ContinualClusterer":
        raise AttributeError(f"module 'fbcc' has no attribute {name!r}")
    from fbcc.models.clusterer import ContinualClusterer  # Imports torch, which `fbcc --help` must not wait for.

    return ContinualClusterer
