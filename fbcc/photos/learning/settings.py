"""The settings under which a model learns its next task: its own, except for those that the user gives."""

from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.keys import Flat, differences, flatten, require_known
from fbcc.config.layers import chosen, layered, preset_settings
from fbcc.config.schema import fields
from fbcc.data.images.shape import Shape
from fbcc.data.inputs import RowShape
from fbcc.methods.registry import method_settings
from fbcc.model.model import Model
from fbcc.model.settings import ModelSettings
from fbcc.runs.config import Config, make_config

PIXELS = ("data.size", "data.fit", "data.background", "data.colours")
FIXED = ("teacher.", "method.name", "method.features", *PIXELS)
"""A stored model cannot change these, nor any other setting that decides which tensors it holds."""
OWN_DEFAULTS = {"scale.workers": 0, "tracking.enabled": False, "data.class_order": "label"}


def load_plugins(preset: str | None, overrides: Flat) -> None:
    plugins.load(layered(_from_preset(preset) if preset else {}, overrides).get("plugins"))


def new_model(preset: str | None, overrides: Flat, first_entry: Any) -> tuple[Model, Config]:
    """A model with no task yet, for entries like this one."""
    are_embeddings = np.ndim(first_entry) == 1
    config = _config({}, _from_preset(preset or _usual_preset(overrides, are_embeddings=are_embeddings)), overrides)
    suits = config.method.takes_rows if are_embeddings else config.method.name != "embeddings"
    if not suits:
        raise BadInput(f"the method {config.method.name} cannot take {'embeddings' if are_embeddings else 'images'}")
    shape = RowShape(len(first_entry)) if are_embeddings else Shape(3, config.data.size or 32, config.data.framing)
    return Model.new(config, shape), config


def continued_model(model: Model, preset: str | None, overrides: Flat) -> tuple[Model, Config]:
    """A copy of a model under its new settings, so that a failure leaves the original as it was."""
    plugins.find(model.settings.plugin_names(), "this model")
    stored = {key: value for key, value in model.settings.flat().items() if key in fields(ModelSettings)}
    if isinstance(model.shape, Shape):
        stored |= {"data.size": model.shape.size} | flatten(model.shape.framing._asdict(), "data.")
    given = _from_preset(preset) if preset else {}
    given = chosen(layered(given, {"method.name": given.get("method.name", stored["method.name"])}))
    config = _config(stored, given, overrides)
    fixed = {key: value for key, value in config.flat().items() if key.startswith(FIXED)}
    if changes := differences(stored, fixed):
        raise BadInput(f"this model's structure is fixed, but {'; '.join(changes)}")
    copy = Model.from_record(model.to_record(), model.backbone, config)
    try:
        copy.load_state_dict(model.state_dict())
    except RuntimeError as error:
        changes = differences(stored, flatten(config.method.flat(), "method."))
        raise BadInput(f"this model's structure is fixed, but {'; '.join(changes)}") from error
    return copy, config


def _usual_preset(overrides: Flat, *, are_embeddings: bool) -> str:
    if are_embeddings:
        return "embeddings"
    method = method_settings().get(str(overrides.get("method.name")))
    return "labelled-photos" if method and method.supervised else "photos"


def _from_preset(preset: str) -> Flat:
    """A preset's choice of data set, machines and tracking describes its benchmark, not the user's images."""
    of_the_benchmark = ("data.", "scale.", "tracking.", "tuned.", "name")
    return {
        key: value
        for key, value in preset_settings(preset).items()
        if value is not None and (key in PIXELS or not key.startswith(of_the_benchmark))
    }


def _config(stored: Flat, preset: Flat, overrides: Flat) -> Config:
    require_known(overrides, fields(Config))
    for key in overrides:
        if key.startswith("data.") and key not in (*PIXELS, "data.skip_damaged"):
            raise BadInput(f"{key} describes a benchmark for `fbcc train`; here the images are given directly")
    data = "embeddings" if layered(stored, preset, overrides).get("method.name") == "embeddings" else "folder"
    return make_config(OWN_DEFAULTS | stored | {"data.name": data}, preset, overrides)
