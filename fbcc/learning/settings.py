"""The settings under which a model learns its next task: its own, except for those that the user gives."""

from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.keys import Flat, differences, flatten, require_known
from fbcc.config.layers import chosen, layered, preset_settings
from fbcc.config.schema import fields
from fbcc.images.shape import Shape
from fbcc.methods.registry import method_settings
from fbcc.model.model import Model
from fbcc.model.settings import ModelSettings
from fbcc.runs.config import Config, explain_old_spelling, make_config

PIXELS = ("data.size", "data.fit", "data.background", "data.colours")
FIXED = ("teacher.", "method.name", *PIXELS)
"""A stored model cannot change these, nor any other setting that decides which tensors it holds."""
OWN_DEFAULTS = {"scale.workers": 0, "tracking.enabled": False}


def load_plugins(preset: str | None, overrides: Flat) -> None:
    plugins.load(layered(_from_preset(preset) if preset else {}, overrides).get("plugins"))


def begin(preset: str | None, overrides: Flat, first: Any = None) -> tuple[Model, Config]:
    """A model with no task yet, for inputs like `first`."""
    named, embedded = method_settings().get(str(overrides.get("method.name"))), np.ndim(first) == 1
    usual = "embeddings" if embedded else "labelled-photos" if named and named.supervised else "photos"
    config = _config({}, _from_preset(preset or usual), overrides)
    if embedded != (config.method.name == "embeddings"):
        raise BadInput(f"the method {config.method.name} cannot take {'embeddings' if embedded else 'images'}")
    return Model.new(
        config, Shape(len(first), 1) if embedded else Shape(3, config.data.size or 32, config.data.framing)
    ), config


def carry_on(model: Model, preset: str | None, overrides: Flat) -> tuple[Model, Config]:
    """A copy of a model, so that a failure leaves the original as it was."""
    plugins.find(model.settings.plugin_names(), "this model")
    stored = {key: value for key, value in model.settings.flat().items() if key in fields(ModelSettings)}
    stored["data.size"] = None if model.shape.embedded else model.shape.size
    stored |= flatten(model.shape.framing._asdict(), "data.")
    given = _from_preset(preset) if preset else {}
    own = stored
    if stored["method.name"] == "frozen":  # It follows from the teacher, and FBCC's settings are then ignored.
        own = {key: value for key, value in stored.items() if key != "method.name"}
    else:
        given = chosen(layered(given, {"method.name": given.get("method.name", stored["method.name"])}))
    config = _config(own, given, overrides)
    if changes := differences(stored, {key: value for key, value in config.flat().items() if key.startswith(FIXED)}):
        raise BadInput(f"this model's structure is fixed, but {'; '.join(changes)}")
    copy = Model.from_record(model.to_record(), config)
    try:
        copy.load_state_dict(model.state_dict())
    except RuntimeError as error:
        changes = differences(stored, flatten(config.method.flat(), "method."))
        raise BadInput(f"this model's structure is fixed, but {'; '.join(changes)}") from error
    return copy, config


def _from_preset(preset: str) -> Flat:
    """A preset's choice of data set, machines and tracking describes its benchmark, not the user's images."""
    others = ("data.", "scale.", "tracking.", "name")
    return {
        k: v for k, v in preset_settings(preset).items() if v is not None and (k in PIXELS or not k.startswith(others))
    }


def _config(stored: Flat, preset: Flat, overrides: Flat) -> Config:
    require_known(overrides, fields(Config))
    for key in overrides:
        if key.startswith("data.") and key not in (*PIXELS, "data.skip_damaged"):
            raise BadInput(f"{key} describes a benchmark for `fbcc train`; here the images are given directly")
    embedded = layered(stored, preset, overrides).get("method.name") == "embeddings"
    config = make_config(
        OWN_DEFAULTS | stored | {"data.name": "embeddings" if embedded else "folder"}, preset, overrides
    )
    explain_old_spelling(config, preset, overrides)
    return config
