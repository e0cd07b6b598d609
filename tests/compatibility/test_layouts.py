"""The one test here that looks inside fbcc, because a stored model of every method would be too large to keep."""

import json

from fbcc.config.schema import validate
from fbcc.images.shape import Shape
from fbcc.model.migrations import models as migrations
from fbcc.model.model import Model
from fbcc.model.settings import ModelSettings
from tests.support import ROOT

FORMAT_1 = ROOT / "tests/fixtures/format-1"


def test_every_method_still_holds_the_tensors_that_it_stored():
    """Each line is a model's settings and its shapes after two tasks, which is what loading one compares."""
    for record in map(json.loads, (FORMAT_1 / "layouts.jsonl").read_text().splitlines()):
        model = Model(validate(ModelSettings, record["recipe"]), Shape(1, 16), record["clusters"])
        assert {name: list(each.shape) for name, each in model.state_dict().items()} == migrations.tensors(
            record["tensors"], 1
        )
