"""Stored models predict as they did, learn on, and undo what was done to them."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.datasets import load_digits

from fbcc import BadInput, ContinualClusterer
from tests.compatibility.releases import (
    CONTINUED,
    SEEDED_RUNS,
    assert_exact_on_recording_machine,
    assert_holds,
    assert_repeats_answers,
    assert_repeats_choices,
    assert_repeats_probabilities,
    assert_same_probabilities,
    fixture_folder,
    lines_of,
    only,
    words_in,
)
from tests.fixtures.make import CORRECTIONS
from tests.fixtures.records import digits_for, learn_inverted

MODELS = [
    (version, name)
    for version, records in SEEDED_RUNS.items()
    for name, record in records.items()
    if "probabilities" in record
]
CURATED = {2: ["gaussians", "embeddings", "experts", "carried"], 3: ["frozen", "embeddings", "carried", "on-rows"]}
ALL_CURATED = [(version, name) for version, names in CURATED.items() for name in names]


def steps_of(version, name):
    """The records of the steps that made a curated model, and that of one more `learn`, which was not stored."""
    *steps, learning_on = (step for step in lines_of(version, "curated.jsonl") if step["name"] == name)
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


def corrected_by(steps):
    """The name that the steps gave to each query that they corrected."""
    names = {}
    for _, verb, *arguments in (step["words"] for step in standing(steps)):
        if verb == "correct":
            names |= CORRECTIONS[arguments[1].removesuffix(".csv").removesuffix("-rows")]
        if verb == "split":  # It is always the shoes, and each goes to the piece that it is nearest to.
            names = {query: name for query, name in names.items() if name != "shoes"}
    return names


def changes_in_force(info):
    history = [change for change in info["history"] if not change["undone"] and change["verb"] != "undo"]
    return [(change["verb"], change["detail"], change["time"]) for change in history]


def queries_for(name):
    return "queries.npy" if name in ("embeddings", "on-rows") else "queries"


def size_of_memory(model, folder):
    """The numbers that the model's memory holds, counted in a copy that is saved in `folder`."""
    model.save(folder, overwrite=True)
    tensors = load_file(next(folder.glob("weights-*")))
    return sum(
        tensor.size for name, tensor in tensors.items() if name.startswith(("assigner.cells.", "assigner.reach"))
    )


def assert_in_state(version, step, folder, queries, cli):
    model = ContinualClusterer.load(folder)
    assert model.classes_.tolist() == step["classes"]
    assert [row["unfamiliar"] for row in cli.json("predict", folder, queries)["predictions"]] == step["unfamiliar"]
    assert_holds(model.info(), only(step["info"], "method", "tasks", "clusters"))
    assert changes_in_force(model.info()) == changes_in_force(step["info"])
    if version == 2:  # It gave every expert a row for each correction, and kept fewer credits. It had no memory.
        assert_same_probabilities(model.predict_proba(queries), step["probabilities"])
        parameters = model.info()["parameters"] - size_of_memory(model, folder.with_name("copy"))
        assert parameters == pytest.approx(step["info"]["parameters"], rel=0.01)
    else:
        assert_repeats_probabilities(model.predict_proba(queries), step["probabilities"])
        assert model.info()["parameters"] == step["info"]["parameters"]


@pytest.mark.parametrize(("version", "name"), MODELS)
def test_a_model_predicts_as_it_did_learns_on_and_undoes_that(version, name, unpacked, tmp_path):
    recorded = SEEDED_RUNS[version][name]
    digits = digits_for(recorded)
    assert_as_it_was = assert_repeats_probabilities if version == 3 else assert_same_probabilities
    model = ContinualClusterer.load(unpacked(version) / "workspace/runs" / name / "model")
    assert_as_it_was(model.predict_proba(digits), recorded["probabilities"])

    before = model.clusters_per_task_
    learn_inverted(model, digits).save(tmp_path)
    learned = ContinualClusterer.load(tmp_path)
    assert learned.clusters_per_task_ == [*before, 2]
    after = recorded["learned_on"] if version == 3 else CONTINUED[version, "learn inverted", name]["probabilities"]
    assert_exact_on_recording_machine(learned.predict_proba(digits).tolist(), after)
    assert_as_it_was(learned.undo().predict_proba(digits), recorded["probabilities"])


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


@pytest.mark.parametrize(("version", "name"), ALL_CURATED)
def test_a_curated_model_undoes_back_through_every_state_that_it_had(version, name, unpacked, cli, tmp_path):
    steps, _ = steps_of(version, name)
    folder = shutil.copytree(unpacked(version) / "models" / name, tmp_path / "model")
    queries = unpacked(version) / queries_for(name)
    assert_holds(ContinualClusterer.load(folder).info()["history"], steps[-1]["info"]["history"])

    newest, *earlier = reversed(standing(steps))
    assert_in_state(version, newest, folder, queries, cli)
    for step in earlier:
        ContinualClusterer.load(folder).undo().save(folder)
        assert_in_state(version, step, folder, queries, cli)
    with pytest.raises(BadInput, match="nothing to undo"):
        ContinualClusterer.load(folder).undo()


@pytest.mark.parametrize(("version", "name"), ALL_CURATED)
def test_a_curated_model_learns_on_as_it_would_have(version, name, home, home_cli):
    steps, recorded = steps_of(version, name)
    queries = queries_for(name)
    home_cli.run(*recorded["words"])
    model = ContinualClusterer.load(f"models/{name}")

    assert_repeats_answers(model, queries, recorded if version == 3 else CONTINUED[version, "learn on", name])
    assert model.classes_.tolist() == recorded["classes"]  # No undone cluster's number is used again.
    if version == 2 and name in ("experts", "carried"):  # The others now group a batch together with their memory.
        assert_holds(model.info()["clusters"], recorded["info"]["clusters"])
        assert_same_probabilities(model.predict_proba(queries), recorded["probabilities"], tolerance=0.1)
    assert_same_probabilities(model.undo().predict_proba(queries), steps[-1]["probabilities"])


@pytest.mark.parametrize("name", CURATED[2])
def test_a_format_2_model_taken_back_to_an_earlier_correction_is_corrected_again(name, home, home_cli):
    *_, correction, dropping = standing(steps_of(2, name)[0])
    assert (correction["words"][1], dropping["words"][1]) == ("correct", "drop")
    ContinualClusterer.load(f"models/{name}").undo().undo().save(f"models/{name}")
    home_cli.run(*correction["words"])
    model = ContinualClusterer.load(f"models/{name}")

    assert list(model.names_.values()) == [cluster["name"] for cluster in correction["info"]["clusters"]]
    assert_repeats_choices(model, queries_for(name), CONTINUED[2, "correct again", name], corrected_by([correction]))


@pytest.mark.parametrize(("version", "name"), [(3, "frozen"), (3, "embeddings"), (3, "carried")])
def test_the_commands_that_made_a_curated_model_make_it_again(version, name, home, home_cli):
    shutil.rmtree(f"models/{name}")
    steps = steps_of(version, name)[0]
    for count, step in enumerate(steps, 1):
        home_cli.run(*words_in(home, step["words"]))
        model = ContinualClusterer.load(f"models/{name}")
        corrected = corrected_by(steps[:count])
        if corrected or name != "carried":  # The others were given a count, which now lowers the confidence.
            assert_repeats_choices(model, queries_for(name), step, corrected)
            continue
        # Rounding adds up over tasks. On a Xeon, format 3's own release is 0.3 from its record after the second.
        tolerance = 0.1 if model.info()["tasks"] == 1 else 0.5
        assert_repeats_answers(model, queries_for(name), step, trained_tolerance=tolerance)
