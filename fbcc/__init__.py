"""Continual clustering of images with forward-backward knowledge distillation.

The names in `__all__` are the whole public Python interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.basics.version import __version__

if TYPE_CHECKING:
    from fbcc.api.commands import ablate, history, predictions, results, train, tune
    from fbcc.api.extending import dataset, loss, method, metric, student
    from fbcc.methods.base import Method
    from fbcc.methods.fbcc import FBCC
    from fbcc.methods.fbcc_settings import FBCCSettings
    from fbcc.methods.settings import PluginSettings as MethodSettings
    from fbcc.photos.clusterer import ContinualClusterer

__all__ = [
    "FBCC",
    "BadInput",
    "ContinualClusterer",
    "FBCCSettings",
    "Method",
    "MethodSettings",
    "RunFailed",
    "__version__",
    "ablate",
    "dataset",
    "history",
    "loss",
    "method",
    "metric",
    "predictions",
    "results",
    "student",
    "train",
    "tune",
]

# Most of these import torch, which `fbcc --help` must not wait for.
_LAZY = {
    "ContinualClusterer": "photos.clusterer.ContinualClusterer",
    "Method": "methods.base.Method",
    "MethodSettings": "methods.settings.PluginSettings",
    "FBCC": "methods.fbcc.FBCC",
    "FBCCSettings": "methods.fbcc_settings.FBCCSettings",
    **{name: f"api.commands.{name}" for name in ("ablate", "history", "predictions", "results", "train", "tune")},
    **{name: f"api.extending.{name}" for name in ("dataset", "loss", "method", "metric", "student")},
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fbcc' has no attribute {name!r}")
    module, _, attribute = _LAZY[name].rpartition(".")
    return getattr(import_module(f"fbcc.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
