"""The settings under which a model learns its next task: its own, except for those that the user gives."""

from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.keys import Flat, describe_differences, flatten, require_known
from fbcc.config.layers import apply_method_defaults, load_preset, merge_layers
from fbcc.config.schema import fields
from fbcc.data import embeddings
from fbcc.data.images.shape import Shape
from fbcc.data.inputs import RowShape
from fbcc.data.settings import DEFAULT_TASKS
from fbcc.methods.registry import get_settings_classes
from fbcc.model.model import Model
from fbcc.model.settings import ModelSettings
from fbcc.runs.config import Config, make_config

PIXEL_KEYS = ("data.size", "data.fit", "data.background", "data.colours")
FIXED_KEYS = ("teacher.", "method.name", "method.features", "augment.whiten", *PIXEL_KEYS)
"""The settings that a stored model cannot change, besides any other that decides which tensors it holds."""
LEARN_DEFAULTS = {"scale.workers": 0, "tracking.enabled": False, "data.class_order": "label"}
LEARN_DEFAULTS |= {"data.tasks": DEFAULT_TASKS, "data.holdout": 0}  # They are unused, but a task's key holds them.


def load_named_plugins(preset: str | None, overrides: Flat) -> None:
    """Load the plug-ins that the preset and the overrides name."""
    plugins.load(merge_layers(_load_preset(preset) if preset else {}, overrides).get("plugins"))


def build_new_model(preset: str | None, overrides: Flat, entries: Any) -> tuple[Model, Config]:
    """Build a model with no task yet, for these entries."""
    are_embeddings = np.ndim(entries[0]) == 1
    preset = preset or _choose_default_preset(overrides, are_embeddings=are_embeddings)
    config = _build_config({}, _load_preset(preset), overrides).with_whole_patches()
    is_suitable = config.method.takes_rows if are_embeddings else config.method.name != "embeddings"
    if not is_suitable:
        raise BadInput(f"the method {config.method.name} cannot take {'embeddings' if are_embeddings else 'images'}")
    if not are_embeddings:
        return Model.new(config, Shape(3, config.data.size or 32, config.data.framing)), config
    shape = RowShape(len(entries[0]))
    if config.method.takes_steps and config.data.centre:  # The others only measure distances.
        sample = entries[:: 1 + len(entries) // embeddings.ROWS_PER_BLOCK]
        valid = np.asarray(sample)[embeddings.are_valid(sample, shape.width)]
        shape = shape._replace(offset=embeddings.find_offset(embeddings.normalise(valid)) if len(valid) else None)
    return Model.new(config, shape), config


def copy_with_settings(model: Model, preset: str | None, overrides: Flat) -> tuple[Model, Config]:
    """Return a copy of a model under its new settings, so that a failure leaves the original as it was."""
    plugins.find(model.settings.plugin_names(), "this model")
    stored = {key: value for key, value in model.settings.flat().items() if key in fields(ModelSettings)}
    if isinstance(model.shape, Shape):
        stored |= {"data.size": model.shape.size} | flatten(model.shape.framing._asdict(), "data.")
    from_preset = _load_preset(preset) if preset else {}
    method_name = from_preset.get("method.name", stored["method.name"])
    from_preset = apply_method_defaults(merge_layers(from_preset, {"method.name": method_name}))
    config = _build_config(stored, from_preset, overrides)
    if config.with_whole_patches().teacher == model.settings.teacher:  # The same words made the model.
        config = config.with_whole_patches()
    fixed = {key: value for key, value in config.flat().items() if key.startswith(FIXED_KEYS)}
    if changes := describe_differences(stored, fixed):
        raise BadInput(f"this model's structure is fixed, but {'; '.join(changes)}")
    copy = Model.from_record(model.to_record(), model.backbone, config)
    try:
        copy.load_state_dict(model.state_dict())
    except RuntimeError as error:
        changes = describe_differences(stored, flatten(config.method.flat(), "method."))
        raise BadInput(f"this model's structure is fixed, but {'; '.join(changes)}") from error
    return copy, config


def _choose_default_preset(overrides: Flat, *, are_embeddings: bool) -> str:
    if are_embeddings:
        return "embeddings"
    method = get_settings_classes().get(str(overrides.get("method.name")))
    return "labelled-photos" if method and method.supervised else "photos"


def _load_preset(preset: str) -> Flat:
    """Return a preset without its data set, machines and tracking, which describe its benchmark."""
    benchmark_keys = ("data.", "scale.", "tracking.", "tuned.", "name")
    return {
        key: value
        for key, value in load_preset(preset).items()
        if value is not None and (key in PIXEL_KEYS or not key.startswith(benchmark_keys))
    }


def _build_config(stored: Flat, preset: Flat, overrides: Flat) -> Config:
    require_known(overrides, fields(Config))
    for key in overrides:
        if key.startswith("data.") and key not in (*PIXEL_KEYS, "data.skip_damaged", "data.centre"):
            raise BadInput(f"{key} describes a benchmark for `fbcc train`; here the images are given directly")
    data_name = "embeddings" if merge_layers(stored, preset, overrides).get("method.name") == "embeddings" else "folder"
    return make_config(LEARN_DEFAULTS | stored | {"data.name": data_name}, preset, overrides)
