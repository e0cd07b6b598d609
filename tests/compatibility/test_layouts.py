"""The one test here that looks inside fbcc, because a stored model of every method would be too large to keep."""

import json

import torch

from fbcc.config.schema import validate
from fbcc.data.images.shape import Shape
from fbcc.migrations import states
from fbcc.model.model import Model
from fbcc.model.settings import ModelSettings
from tests.forks import ROOT

FORMAT_1 = ROOT / "tests/fixtures/format-1"


def shapes(tensors):
    return {name: tensor.shape for name, tensor in tensors.items()}


def test_every_method_still_holds_the_tensors_that_it_stored():
    """Each line is a model's settings and its shapes after two tasks, which is what loading one compares."""
    for record in map(json.loads, (FORMAT_1 / "layouts.jsonl").read_text().splitlines()):
        settings, shape = validate(ModelSettings, record["recipe"]), Shape(1, 16)
        stored = states.tensors_from_format_1({name: torch.zeros(sides) for name, sides in record["tensors"].items()})
        structure, tensors = states.from_format_2(states.structure_from_format_1(record["clusters"], []), stored)
        model = Model(settings, shape, settings.new_backbone(shape)).grow_to(structure)
        assert shapes(model.state_dict()) == shapes(tensors), record["recipe"]["method"]["name"]
        if model.backbone:
            assert shapes(model.backbone.network.state_dict()) == shapes(states.backbone_from_format_2(stored))
