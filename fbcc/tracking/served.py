"""A model folder as an MLflow model, for the registry and `mlflow models serve`."""

import json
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
from fbcc.model import folder as model_folder
from fbcc.model.prediction import answers, predict_pixels
from fbcc.shipping import received
from fbcc.tracking import environment

INPUTS = (
    "A list of images: each a base64-encoded image file, or an array of (height, width) or (height, width, channels) "
    "pixels: whole numbers from 0 for black to 255 for white, or fractions from 0 to 1."
)


def package(model: Path, target: Path, installable: bool = False) -> None:
    """An `installable` one also says how to build an environment for it, and has an example.

    `save_model` would spend over a second on that, and copy in any uv project from the working directory.
    """
    for file in model.glob("[!.]*"):  # The model may be in S3.
        storage.write(target / "data" / file.name, file.read_bytes())
    shape = storage.read_record(model / model_folder.INDEX)["shape"]
    # MLflow enforces one form of input, and this takes files and arrays of any size. So the signature is of the answer.
    answer = Schema([ColSpec("long", "task"), ColSpec("long", "cluster"), ColSpec("double", "confidence")])
    described = mlflow.models.Model(signature=ModelSignature(outputs=answer), metadata={"inputs": INPUTS})
    if installable:
        sides = () if shape["size"] == 1 else (shape["size"], shape["size"])  # An embedding has none.
        example = [np.full((*sides, shape["channels"]), 128).tolist()]
        storage.write(target / "input_example.json", json.dumps(example))
        storage.write(target / "serving_input_example.json", json.dumps({"inputs": example}))
        described.saved_input_example_info = {
            "artifact_path": "input_example.json",
            "type": "json_object",
            "serving_input_path": "serving_input_example.json",
        }
    where = environment.write(target) if installable else {}
    mlflow.pyfunc.add_to_model(described, loader_module=__name__, data="data", **where).save(str(target / "MLmodel"))


class ServedModel:
    def __init__(self, folder: Path):
        # Whoever serves it names the plug-ins, not the model.
        plugins.load(os.environ.get("FBCC_PLUGINS", "").split(os.pathsep))
        self.model = model_folder.load(folder)

    def predict(self, images: Any) -> pd.DataFrame:
        """Takes any number of pixel arrays or image files' contents (bytes or base64), or a table's one column."""
        if isinstance(images, pd.DataFrame) and len(images.columns) == 1:
            images = images.iloc[:, 0]
        try:
            found = predict_pixels(self.model, [received.pixels(entry, self.model.shape) for entry in images])
        except BadInput as error:
            raise MlflowException.invalid_parameter_value(f"cannot read the images: {error}") from error
        return pd.DataFrame(answers(self.model, found))


def _load_pyfunc(path: str) -> ServedModel:
    """MLflow calls this by name. Stored models name this module, so it cannot move."""
    return ServedModel(Path(path))
