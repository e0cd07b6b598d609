"""A study whose variants are the winners of finished searches."""

import pytest

import fbcc

QUICK = {"data.per_class": 60, "data.tasks": [3, 3], "scale.workers": 0, "tracking.enabled": False}
QUICK |= {"scoring.spectral": False, "select": {"top": 1, "seeds": 2, "rounds": 1, "floor": False}}


def test_two_winners_meet_on_seeds_and_images_that_chose_neither(tmp_path):
    sharp = {"method.name": "pixels", "space": {"data.size": [8, 7]}, "name": "sharp"}
    hasty = {"train.epochs": 1, "method.assignment": "heads", "space": {"train.batch_size": [32, 64]}, "name": "hasty"}
    first = fbcc.tune(sharp, QUICK, workspace=tmp_path)
    second = fbcc.tune(hasty, QUICK | {"seed": 40, "data.seed": 1}, workspace=tmp_path)
    study = fbcc.ablate("winners", {"searches": ["sharp", "hasty"], "seeds": 4, "name": "both"}, workspace=tmp_path)
    assert study["variants"][1]["metrics"]["global/acc"]["verdict"] == "worse"

    runs = fbcc.results(tmp_path).query("group == 'both'")
    assert runs.seed.min() > 42
    for name, search in (("sharp", first), ("hasty", second)):
        ran, won = runs.query("variant == @name").iloc[0], search["best"]["config"]
        assert (ran["method.name"], ran["train.epochs"]) == (won["method"]["name"], won["train"]["epochs"])
        chose = fbcc.predictions(name, tmp_path).query("not reserved").image
        assert set(chose).isdisjoint(fbcc.predictions("both", tmp_path).image)


@pytest.mark.parametrize(("settings", "cause"), [({}, "say whose winners"), ({"searches": ["gone"]}, "is not in")])
def test_searches_that_are_missing_are_named(tmp_path, settings, cause):
    with pytest.raises(fbcc.BadInput, match=cause):
        fbcc.ablate("winners", settings, workspace=tmp_path)
