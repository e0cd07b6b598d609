"""A model folder as an MLflow model, for the registry and `mlflow models serve`."""

import os
from pathlib import Path
from typing import Any

import mlflow.models
import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.data import request_inputs
from fbcc.data.entries import ensure_batch
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.model.prediction import predict_arrays, to_answers
from fbcc.model.trimming import trim_for_prediction
from fbcc.tracking import requirements

IMAGE_INPUTS = (
    "A list of images: each a base64-encoded image file, or an array of (height, width) or (height, width, channels) "
    "pixels: whole numbers from 0 for black to 255 for white, or fractions from 0 to 1."
)
OUTPUTS = (
    "For each image: the `task` that first found its cluster, the `cluster`, the `confidence` from 0 to 1, whether "
    "it is `unfamiliar` (empty if the model cannot tell), and the cluster's `name`, which a model of labelled images "
    "also gives as `class`."
)
COLUMNS = [
    ColSpec("long", "task"),
    ColSpec("long", "cluster"),
    ColSpec("double", "confidence"),
    ColSpec("boolean", "unfamiliar", required=False),
    ColSpec("string", "name"),
]
SIGNATURE = ModelSignature(outputs=Schema([*COLUMNS]))
"""The model's signature. It names no input: MLflow would enforce one form, and a model takes files and arrays."""
DATA = "data/model"
"""Where `save_model` puts a folder called `model`. Both kinds of package use it, so one can overwrite the other."""


def describe_inputs(model: Model) -> str:
    if not model.takes_embeddings:
        return IMAGE_INPUTS
    (width,) = model.shape.dimensions
    return f"A list of embeddings: each {width} numbers, from the same network that made those which it learned from."


def package(model: Model, target: Path) -> None:
    """Write an MLflow model that loads wherever fbcc is installed.

    Every tracked run stores one, so this avoids `save_model`, whose first call in a process takes over a second.
    """
    _export(model, target / DATA)
    description = mlflow.models.Model(signature=SIGNATURE, metadata={"inputs": describe_inputs(model)})
    mlflow.pyfunc.add_to_model(description, loader_module=__name__, data=DATA)
    description.save(str(target / "MLmodel"))


def package_with_environment(model: Model, target: Path) -> None:
    """Write an MLflow model that also has an example of its input, and says how to build an environment for it."""
    pins = requirements.pin_requirements()
    with storage.temporary_folder() as scratch:
        _export(model, scratch / "model")
        mlflow.pyfunc.save_model(
            target,
            loader_module=__name__,
            data_path=scratch / "model",
            signature=SIGNATURE,
            metadata={"inputs": describe_inputs(model)},
            input_example=[_make_example_input(model)],
            pip_requirements=pins,
            uv_project_path=scratch,  # It holds no project. By default, one in the working directory is copied in.
        )
    if requirements.WHEEL in pins:
        requirements.write_wheel(target)


class ServedModel:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, folder: Path):
        # Whoever serves it names the plug-ins, not the model.
        plugins.load(os.environ.get("FBCC_PLUGINS", "").split(os.pathsep))
        self.model = model_folder.load(folder)

    def predict(self, images: Any) -> pd.DataFrame:
        """Takes any number of pixel arrays or image files' contents (bytes or base64), or a table's one column."""
        if isinstance(images, pd.DataFrame) and len(images.columns) == 1:
            images = images.iloc[:, 0]
        try:
            entries = ensure_batch(list(images))
            predictions = predict_arrays(
                self.model, [request_inputs.read_request_input(entry, self.model.shape) for entry in entries]
            )
        except BadInput as error:
            raise MlflowException.invalid_parameter_value(f"cannot read the images: {error}") from error
        return pd.DataFrame(to_answers(self.model, predictions))


def _load_pyfunc(path: str) -> ServedModel:
    """MLflow calls this by name. Stored models name this module, so it cannot move."""
    return ServedModel(Path(path))


def _export(model: Model, target: Path) -> None:
    model_folder.save(trim_for_prediction(model), target)


def _make_example_input(model: Model) -> list[Any]:
    """One embedding of the model's width, or one small grey image."""
    shape = model.shape.dimensions if model.takes_embeddings else (8, 8)
    return np.full(shape, 128).tolist()
