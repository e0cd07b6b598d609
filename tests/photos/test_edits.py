"""A gallery's edits against a model that may have changed since. tests/pages makes such files in a browser."""

import json

import numpy as np
import pytest

from fbcc import BadInput, ContinualClusterer
from tests.planted import picture, write_pictures

SEEN = {0: "a", 1: "b", 2: "", 3: ""}


@pytest.fixture
def model():
    images = [picture(kind, seed) for kind in range(4) for seed in range(10)]
    return ContinualClusterer(4, "digits", {"method.name": "pixels"}).fit(images).name(0, "a").name(1, "b")


@pytest.fixture
def saved(model, tmp_path):
    def saved(names=(), merges=(), revision=1, **others):
        surviving = {key: name for key, name in (SEEN | dict(names)).items() if key not in merges}
        edits = {"model": model.model_.origin, "page": (tmp_path / "page.html").as_uri(), "draft": "one", "seen": SEEN}
        edits |= {"revision": revision, "names": surviving, "merges": dict(merges), "moves": []} | others
        (file := tmp_path / f"{revision}.json").write_text(json.dumps(edits))
        return file

    return saved


def test_edits_are_one_change_to_their_own_model(model, saved):
    assert model.apply(saved({0: "b", 1: "a"}, {3: 2})).names_ == {0: "b", 1: "a", 2: None}
    with pytest.raises(BadInput, match="another model"):
        model.apply(saved(model="other"))
    assert model.undo().names_ == {0: "a", 1: "b", 2: None, 3: None}
    assert model.apply(saved({2: "c"})).names_[2] == "c"


def test_newer_names_stay_where_the_file_does_not_touch_them(model, saved):
    model.name(0, "newer").name(2, "kept").apply(saved({1: "c"}, {3: 2}))
    assert model.names_ == {0: "newer", 1: "c", 2: "kept"}


@pytest.mark.parametrize(
    ("since", "edits", "conflict"),
    [
        (lambda model: model.name(2, "new"), {"names": {2: "old"}}, "cluster 2 has since been renamed 'new'"),
        (lambda model: model.name(2, "x").name(3, "y"), {"merges": {3: 2}}, "cluster 3 has since been renamed 'y'"),
        (lambda model: model.name(3, "taken"), {"names": {2: "Taken"}}, "already called 'taken'"),
        (lambda model: model.drop(2), {"names": {2: "x"}}, "cluster 2 has since been merged, dropped"),
        (lambda model: model.merge(1, 2), {"moves": [{"link": "x.png", "to": 2}]}, "cluster 2 has since been merged"),
    ],
)
def test_a_conflict_is_named_and_changes_nothing(model, saved, since, edits, conflict):
    before = since(model).info()
    with pytest.raises(BadInput, match=conflict):
        model.apply(saved(**edits | {"names": {0: "harmless"} | edits.get("names", {})}))
    assert model.info() == before


def test_a_save_that_takes_back_an_applied_merge_needs_an_undo_first(model, saved):
    later = saved({0: "c"}, revision=3)
    with pytest.raises(BadInput, match="an earlier save merged cluster 3"):
        model.apply(saved(merges={3: 2})).apply(later)
    assert model.undo().apply(later).names_ == {0: "c", 1: "b", 2: None, 3: None}


def test_a_repeat_is_recognised_after_the_model_was_stored(model, saved, tmp_path):
    write_pictures(tmp_path, [6], 1)
    file = saved({-1: "odd"}, moves=[{"link": "6-000.png", "to": -1}])
    model.apply(file).name("odd", "strange").save(tmp_path / "m")
    again = ContinualClusterer.load(tmp_path / "m").apply(file)
    assert again.info() == model.info() and "6-000" not in (tmp_path / "m/model.json").read_text()


def test_a_file_from_a_gallery_of_format_2_applies_once_and_replaces_no_name(model, tmp_path):
    def saved(**edits):
        (tmp_path / "old.json").write_text(json.dumps({"model": model.model_.origin} | edits))
        return tmp_path / "old.json"

    file = str(write_pictures(tmp_path / "café #1", [6], 1) / "6-000.png")
    model.apply(saved(merges=[[2, 3]], names={2: "c"}, moves=[{"path": file, "name": "odd"}])).name("odd", "strange")
    assert model.apply(tmp_path / "old.json").names_ == {0: "a", 1: "b", 2: "c", 4: "strange"}
    assert np.array_equal(model.predict(file), [4])
    with pytest.raises(BadInput, match="cluster 0 has since been renamed 'a'"):
        model.apply(saved(names={0: "older"}))


@pytest.mark.parametrize("content", ["", "[]", "null", '{"model": null, "merges": 3}', '{"draft": "one"}'])
def test_another_file_is_refused(model, tmp_path, content):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(BadInput, match="not a file of edits"):
        model.apply(tmp_path / "other.json")


def test_a_learned_picture_counts_once_even_if_the_page_did_not_know_that(model, saved, tmp_path):
    write_pictures(tmp_path, [0], 1)
    model.apply(saved({-1: "odd"}, moves=[{"link": "0-000.png", "to": -1}]))
    assert sorted(cluster["images"] for cluster in model.info()["clusters"]) == [1, 9, 10, 10, 10]
