"""A model folder as an MLflow model, for the registry and `mlflow models serve`."""

from pathlib import Path

import mlflow.pyfunc
import numpy as np
import torch

from fbcc.data.batches import chunks
from fbcc.training import model_folder


def package(model: Path, target: Path) -> None:
    # fbcc itself is left out of the requirements: a package index would offer someone else's under that name.
    mlflow.pyfunc.save_model(str(target), loader_module=__name__, data_path=str(model), pip_requirements=[])


class ServedModel:
    def __init__(self, folder: Path):
        self.method, _ = model_folder.load(folder)

    @torch.no_grad()
    def predict(self, images: np.ndarray) -> np.ndarray:
        return torch.cat([self.method.predict(x).argmax(dim=1) for x in chunks(images, torch.device("cpu"))]).numpy()


def _load_pyfunc(path: str) -> ServedModel:
    """MLflow calls this by name. Stored models name this module, so it cannot move."""
    return ServedModel(Path(path))
