"""A search's floor and ceiling, and its choice of views, on data whose answer is planted."""

import numpy as np
import pytest

import fbcc
from fbcc.config.reading import parse_overrides
from tests.planted import points, with_nuisance, write_pictures
from tests.support import LOCAL, TINY, as_words, frozen_teacher

SMALL = [*LOCAL, "data.tasks=2", "teacher.width=16", "train.batch_size=32"]
ONE_ROUND = ["select.top=1", "select.seeds=4", "select.rounds=1", "prune.enabled=false"]


@pytest.fixture
def tune(tmp_path):
    def tune(source, arrays, *words):
        np.savez(tmp_path / "rows.npz", **arrays)
        settings = parse_overrides([*SMALL, *ONE_ROUND, f"data.path={tmp_path / 'rows.npz'}", "name=s", *words])
        return fbcc.tune(source, settings, workspace=tmp_path / "work")

    return tune


def test_the_floor_gets_the_views_that_carry_the_gain_and_the_winner_study_names_them(tune, tmp_path):
    search = {"base": "features", "sampler": "grid", "space": {"views": {"from": "views"}}}
    result = tune(search, with_nuisance(range(6), test=40), "augment.whiten_ridge=0.01")
    assert [trial["shown"] for trial in result["trials"]] == [{"views": "none"}, {"views": "photos"}]
    assert result["best"]["verdict"] == "better than the base preset"
    floor = result["floor"]
    assert floor["settings"]["augment.whiten"] and floor["mean"] > 0.95 and floor["verdict"] != "better"
    assert floor["sentence"] in result["outcome"] and " with views=photos, which trains nothing" in floor["sentence"]

    study = fbcc.ablate("winner", parse_overrides([*LOCAL, "search=s", "seeds=4"]), workspace=tmp_path / "work")
    assert study["winner"]["carrying"] == ["augment.whiten"]


def test_training_that_harms_is_called_so_on_the_winners_seeds_and_images(tune, tmp_path):
    kinds = np.repeat(range(6), 60)
    search = {"base": "features", "method.assignment": "heads", "train.epochs": 1, "space": {"train.epochs": [1, 2]}}
    result = tune(search, {"embeddings": points(kinds, count=1), "labels": kinds}, "data.tasks=3")
    floor, winner = result["floor"], result["best"]["trial"]
    assert (floor["mean"], floor["verdict"], result["ceiling"]["mean"]) == (1, "worse", 1)
    assert "so training did harm" in floor["sentence"]

    scored = fbcc.predictions("s", workspace=tmp_path / "work").query("reserved")
    images = scored.groupby("run").image.apply(set)
    for seed in range(1, 5):
        of_floor = images[f"untrained-{floor['method']}-trial-000-seed-{seed}"]
        assert of_floor == images[f"trial-{winner:03d}-seed-{seed}"]
    runs = fbcc.results(tmp_path / "work")
    reruns = runs[(runs.kind == "rerun") & (runs.trial == winner)]
    assert floor["difference"]["mean"] == pytest.approx(reruns["reserved/global/acc"].mean() - 1)


def test_training_that_helps_is_called_so(tune):
    """Only training on views can learn to ignore the nuisance, because nothing is whitened."""
    search = {"base": "features", "space": {"augment.views": [0, 2]}}
    words = ["method.assignment=heads", "augment.neighbours=0", "augment.dropout=0", "train.epochs=40", "data.tasks=1"]
    floor = tune(search, with_nuisance(range(4), test=40), *words)["floor"]
    assert floor["verdict"] == "better" and "so training was worth it" in floor["sentence"]


def test_a_file_without_views_leaves_nothing_to_search_but_has_a_floor(tune):
    arrays = {"embeddings": points(range(4)), "labels": np.repeat(range(4), 20)}
    result = tune("views", arrays, "select.seeds=2")
    assert len(result["trials"]) == 1 and result["floor"]["verdict"] == "same computation"


@pytest.mark.parametrize(
    ("words", "metric", "floors", "has_ceiling"),
    [
        ("objective=heads/known", "heads/known/acc", {"pixels", "kmeans"}, True),
        ("objective=parameters", "global/acc", {"pixels", "kmeans"}, True),
        ("data.clusters=auto", "global/acc", {"pixels", "kmeans"}, False),
        ("method.name=der", "class_il/acc", {"pixels-ceiling"}, False),
    ],
)
def test_a_search_on_pixels_has_a_floor_whatever_it_measures(tmp_path, words, metric, floors, has_ceiling):
    settings = parse_overrides([*TINY, *LOCAL, *ONE_ROUND, "select.seeds=1", "data.tasks=[2,2]", "trials=1", words])
    result = fbcc.tune({"space": {"augment.flip": [0, 1]}}, settings, workspace=tmp_path)
    assert result["floor"]["metric"] == f"reserved/{metric}" and result["floor"]["method"] in floors
    assert bool(result["ceiling"]) == has_ceiling


def test_a_dry_run_counts_each_recipe_of_views_once(tmp_path, weights_file, monkeypatch):
    for kind in range(4):
        write_pictures(tmp_path / "photos" / str(kind), [kind], count=10)
    words = [*SMALL, *as_words(frozen_teacher(weights_file)), "data.size=24", f"data.path={tmp_path / 'photos'}"]
    words += ["method.name=fbcc", "trials=3", "data.holdout=0.2", "select.seeds=1"]
    monkeypatch.setattr("fbcc.experiments.timing._time_one_image", lambda *given: 1.0)
    forecast = fbcc.tune("features", parse_overrides(words), workspace=tmp_path / "work", dry_run=True)
    assert forecast["embedding_seconds"] == 40 + 2 * 32
    assert any(run["name"].startswith("untrained-frozen") for run in forecast["plan"])
