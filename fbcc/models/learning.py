"""Adding one task to a model whose earlier images are gone."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch

from fbcc import settings
from fbcc.config import Config, make_config, preset_settings, resolved
from fbcc.data.files import Shape
from fbcc.data.sources import by_class
from fbcc.errors import BadInput
from fbcc.methods.base import Method
from fbcc.methods.registry import SETTINGS
from fbcc.settings import Flat
from fbcc.training.events import Observer
from fbcc.training.recipe import Recipe
from fbcc.training.task import TaskTrainer

FIXED = ("teacher.", "method.name", "data.size")
"""A stored model cannot change these, nor any other setting that decides which tensors it holds."""
OWN_DEFAULTS = {"scale.workers": 0, "tracking.enabled": False}


def begin(preset: str | None, overrides: Flat) -> tuple[Method, Config]:
    """A model with no task yet."""
    named = SETTINGS.get(str(overrides.get("method.name")))
    default = "labelled-photos" if named and named.supervised else "photos"
    config = _config({}, _from_preset(preset or default), overrides)
    method = config.build(Shape(3, config.data.size or 32))
    method.fetch_pretrained_weights()
    return method, config


def carry_on(method: Method, recipe: Recipe, preset: str | None, overrides: Flat) -> tuple[Method, Config]:
    """A copy of a model, under its own settings except for those given."""
    stored = {key: value for key, value in recipe.flat().items() if key in settings.fields(Recipe)}
    stored["data.size"] = method.shape.size
    given = _from_preset(preset) if preset else {}
    config = _config(stored, resolved(given, {"method.name": given.get("method.name", recipe.method.name)}), overrides)
    if changes := settings.differences(stored, {k: v for k, v in config.flat().items() if k.startswith(FIXED)}):
        raise BadInput(f"this model's structure is fixed, but {'; '.join(changes)}")
    copy = config.build(method.shape, method.clusters)
    try:
        copy.load_state_dict(deepcopy(method.state_dict()))
    except RuntimeError as error:
        changes = settings.differences(stored, settings.flatten(config.method.flat(), "method."))
        raise BadInput(f"this model's structure is fixed, but {'; '.join(changes)}") from error
    copy.classes = list(method.classes)
    return copy, config


def class_names(files: list[Path], folder: Path, recipe: Recipe) -> dict[Path, str]:
    """Of the files to learn from: a test split beside train/ is left out."""
    advice = f"{recipe.method.name} learns from labels, so give it a folder that holds a folder for each class"
    return {file: name for file, (name, is_test) in by_class(files, folder, advice).items() if not is_test}


def add_classes(method: Method, names: Sequence[str], clusters: int | None) -> tuple[int, np.ndarray]:
    """Give `method` the new classes among `names`. Returns how many there are, and each name's label."""
    new = sorted(set(names))
    if known := [name for name in new if name in method.classes]:
        raise BadInput(f"the model has already learned the class {known[0]!r}, and each task's classes must be new")
    if clusters not in (None, len(new)):
        raise BadInput(f"{clusters} clusters were asked for, but these images have {len(new)} classes")
    method.classes += new
    label = {name: number for number, name in enumerate(method.classes)}
    return len(new), np.array([label[name] for name in names])


def add_task(
    method: Method,
    recipe: Recipe,
    images: np.ndarray,
    clusters: int,
    labels: np.ndarray | None,
    device: torch.device,
    observe: Observer,
) -> Method:
    """Changes `method`, and returns it on the CPU."""
    method.start_task(clusters)
    trainer = TaskTrainer(method, images, recipe, device, labels)
    for epoch in range(1, trainer.epochs + 1):
        observe(trainer.run_epoch(epoch))
    trainer.finish()
    return method.cpu()


def _from_preset(preset: str) -> Flat:
    """A preset's choice of data set, machines and tracking describes its benchmark, not the user's images."""
    others = ("data.", "scale.", "tracking.", "name")
    return {
        k: v
        for k, v in preset_settings(preset).items()
        if v is not None and (k == "data.size" or not k.startswith(others))
    }


def _config(stored: Flat, preset: Flat, overrides: Flat) -> Config:
    settings.require_known(overrides, settings.fields(Config))
    for key in overrides:
        if key.startswith("data.") and key not in ("data.size", "data.skip_damaged"):
            raise BadInput(f"{key} describes a benchmark for `fbcc train`; here the images are given directly")
    config = make_config(OWN_DEFAULTS | stored, preset, overrides)
    if config.tracking.enabled:
        raise BadInput("adding one task is not tracked; for that, give `fbcc train` one folder per task")
    return config
