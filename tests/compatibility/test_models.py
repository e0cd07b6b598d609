"""Stored models predict as they did, learn on, and undo what was done to them."""

import shutil

import numpy as np
import pytest
from sklearn.datasets import load_digits

from fbcc import BadInput, ContinualClusterer
from tests.compatibility.releases import (
    SEEDED_RUNS,
    assert_holds,
    assert_same_probabilities,
    fixture_folder,
    lines_of,
)

DIGITS = (load_digits().images[:8] * 15).astype(np.uint8)
MODELS = [
    (version, name)
    for version, records in SEEDED_RUNS.items()
    for name, record in records.items()
    if "probabilities" in record
]
CURATED = ["gaussians", "embeddings", "experts", "carried"]


def steps_of(name):
    """The records of the steps that made a curated model, and that of one more `learn`, which was not stored."""
    *steps, learning_on = (step for step in lines_of(2, "curated.jsonl") if step["name"] == name)
    return steps, learning_on


def standing(steps):
    """Without each `undo` and the step that it took back."""
    kept = []
    for step in steps:
        if step["words"][1] == "undo":
            kept.pop()
        else:
            kept.append(step)
    return kept


def changes_in_force(info):
    history = [change for change in info["history"] if not change["undone"] and change["verb"] != "undo"]
    return [(change["verb"], change["detail"], change["time"]) for change in history]


def queries_for(name):
    return "queries.npy" if name == "embeddings" else "queries"


def assert_in_state(step, folder, queries, cli):
    model = ContinualClusterer.load(folder)
    assert model.classes_.tolist() == step["classes"]
    assert_same_probabilities(model.predict_proba(queries), step["probabilities"])
    assert [row["unfamiliar"] for row in cli.json("predict", folder, queries)["predictions"]] == step["unfamiliar"]
    assert_holds(model.info(), {key: step["info"][key] for key in ("method", "tasks", "clusters")})
    # Format 2 gave every expert a row for each correction, and kept fewer credits. It had no memory.
    tensors = model.model_.assigner.state_dict()
    memory = sum(tensor.numel() for name, tensor in tensors.items() if name.startswith(("cells.", "reach")))
    assert model.info()["parameters"] - memory == pytest.approx(step["info"]["parameters"], rel=0.01)
    assert changes_in_force(model.info()) == changes_in_force(step["info"])


@pytest.mark.parametrize(("version", "name"), MODELS)
def test_a_model_predicts_as_it_did_learns_on_and_undoes_that(version, name, unpacked, tmp_path):
    recorded = SEEDED_RUNS[version][name]["probabilities"]
    model = ContinualClusterer.load(unpacked(version) / "workspace/runs" / name / "model")
    assert_same_probabilities(model.predict_proba(DIGITS), recorded)

    before = model.clusters_per_task_
    model.partial_fit(255 - DIGITS, list("xyxyxyxy"), n_clusters=2).save(tmp_path)
    learned = ContinualClusterer.load(tmp_path)
    assert learned.clusters_per_task_ == [*before, 2]
    assert_same_probabilities(learned.undo().predict_proba(DIGITS), recorded)


def test_a_format_1_model_with_experts_predicts_as_it_did_and_learns_on():
    folder = fixture_folder(1)
    model = ContinualClusterer.load(folder / "model")
    images = np.load(folder / "images.npy")
    assert_same_probabilities(model.predict_proba(images), np.load(folder / "probabilities.npy"))
    assert model.partial_fit(255 - images, n_clusters=3).clusters_per_task_ == [2, 3]


@pytest.mark.parametrize(("version", "name"), [(1, "frozen"), (2, "frozen-recurring")])
def test_a_model_with_a_frozen_teacher_knows_its_kinds_again(version, name, unpacked):
    digits = load_digits()
    first_kinds = (digits.images[digits.target < 2][:40] * 255 / 16).astype(np.uint8)
    model = ContinualClusterer.load(unpacked(version) / "workspace/runs" / name / "model")
    before = model.info()["clusters"]
    after = model.partial_fit(first_kinds, n_new=0).info()["clusters"]
    assert [cluster["cluster"] for cluster in after] == [cluster["cluster"] for cluster in before]
    assert np.isin(model.labels_, [0, 1]).mean() > 0.6  # Its teacher is untrained.


@pytest.mark.parametrize("name", CURATED)
def test_a_curated_model_undoes_back_through_every_state_that_it_had(name, unpacked, cli, tmp_path):
    steps, _ = steps_of(name)
    folder = shutil.copytree(unpacked(2) / "models" / name, tmp_path / "model")
    queries = unpacked(2) / queries_for(name)
    assert_holds(ContinualClusterer.load(folder).info()["history"], steps[-1]["info"]["history"])

    newest, *earlier = reversed(standing(steps))
    assert_in_state(newest, folder, queries, cli)
    for step in earlier:
        ContinualClusterer.load(folder).undo().save(folder)
        assert_in_state(step, folder, queries, cli)
    with pytest.raises(BadInput, match="nothing to undo"):
        ContinualClusterer.load(folder).undo()


@pytest.mark.parametrize("name", CURATED)
def test_a_curated_model_learns_on_as_it_would_have(name, home, home_cli):
    steps, recorded = steps_of(name)
    home_cli.run(*recorded["words"])
    model = ContinualClusterer.load(f"models/{name}")
    clusters, expected = model.info()["clusters"], recorded["info"]["clusters"]
    probabilities = model.predict_proba(queries_for(name))
    if name in ("experts", "carried"):
        assert_holds(clusters, expected)  # No undone cluster's number is used again.
        assert_same_probabilities(probabilities, recorded["probabilities"], tolerance=0.1)
    else:  # The batch is now grouped together with the memory, so some of its images join another cluster.
        assert_holds(clusters, [{key: cluster[key] for key in ("cluster", "name")} for cluster in expected])
        assert sum(cluster["images"] for cluster in clusters) == sum(cluster["images"] for cluster in expected)
        assert (probabilities.argmax(axis=1) == np.argmax(recorded["probabilities"], axis=1)).mean() > 0.75
    assert_same_probabilities(model.undo().predict_proba(queries_for(name)), steps[-1]["probabilities"])


@pytest.mark.parametrize("name", CURATED)
def test_a_model_taken_back_to_an_earlier_correction_is_corrected_as_it_was(name, home, home_cli):
    steps = standing(steps_of(name)[0])
    *_, correction, dropping = steps
    assert (correction["words"][1], dropping["words"][1]) == ("correct", "drop")
    ContinualClusterer.load(f"models/{name}").undo().undo().save(f"models/{name}")
    home_cli.run(*correction["words"])
    model = ContinualClusterer.load(f"models/{name}")
    assert list(model.names_.values()) == [cluster["name"] for cluster in correction["info"]["clusters"]]
    # Format 2 let a correction reach further.
    assert (
        model.predict_proba(queries_for(name)).argmax(axis=1) == np.argmax(correction["probabilities"], axis=1)
    ).mean() > 0.8
