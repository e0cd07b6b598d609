"""The fixtures that tests/fixtures/make.py wrote, and how today's results are compared with them."""

import hashlib
import json

import numpy as np
import pytest
import yaml

from tests.fixtures.records import history_of, machine, outcome_of
from tests.forks import ROOT

FORMATS = [1, 2, 3]
MADE_IN = "/tmp/fbcc-fixture"

# Processors round sums differently, and training amplifies that. The seeded runs were compared on an Intel Xeon with
# AVX-512 and an AMD EPYC with AVX2, the latter also held to SSE4 (ATEN_CPU_CAPABILITY, ONEDNN_MAX_CPU_ISA and
# MKL_ENABLE_INSTRUCTIONS). Except in `fine-tuned`, which has its own limits, a loss moved by at most 0.06%, and an
# accuracy by one image in 24. No score of a run that trains no network moved by 0.0005.
LOSS_TOLERANCE = 0.003
ACCURACY_TOLERANCE = 0.09  # Two images in 24.
UNTRAINED_TOLERANCE = 0.002


def fixture_folder(version):
    return ROOT / f"tests/fixtures/format-{version}"


def lines_of(version, file):
    return [json.loads(line) for line in (fixture_folder(version) / file).read_text().splitlines()]


def by_name(version, file):
    return {record["name"]: record for record in lines_of(version, file)}


SEEDED_RUNS = {version: by_name(version, "results.jsonl") for version in FORMATS}
WORK = {version: by_name(version, "work.jsonl") for version in (2, 3)}
CONTINUED = {(line["format"], line["action"], line["name"]): line for line in lines_of(3, "continued.jsonl")}
"""What the release of format 3 gave when it repeated an earlier format's run, or went on with its models and work."""
ON_RECORDING_MACHINE = machine() == json.loads((fixture_folder(3) / "machine.json").read_text())
"""Whether this processor and these libraries are those that made format 3's records, which then need no tolerance."""


def relocate(home):
    """Makes the records look as if they had been written in `home`, because a run's identity has its teacher's path.

    MLflow's database keeps the old place, as it does in any workspace that was moved.
    """
    for file in (*home.rglob("*.json"), *home.rglob("*.yaml")):
        text = file.read_text()
        if MADE_IN not in text:
            continue
        text = text.replace(MADE_IN, str(home))
        if '"checksum"' in text:
            record = json.loads(text)
            del record["checksum"]
            record["checksum"] = hashlib.sha256(json.dumps(record).encode()).hexdigest()[:16]
            text = json.dumps(record, indent=1)
        file.write_text(text)


def words_in(home, words):
    return [word.replace(MADE_IN, str(home)) for word in words]


def settings_in(home, words):
    """A command's key=value words, as Python's functions take them."""
    pairs = (word.split("=", 1) for word in words_in(home, words))
    return {key: yaml.safe_load(value) for key, value in pairs}


def durations_of(run):
    """How long each epoch and task took. Work that is done again never takes exactly as long."""
    return [event["seconds"] for event in history_of(run)]


def assert_holds(actual, recorded, *, tolerance=0.0, where=""):
    """Everything that was recorded is still there. A later release may add keys."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(actual[key], value, tolerance=tolerance, where=f"{where}/{key}")
    elif isinstance(recorded, list):
        assert len(actual) == len(recorded), where
        for index, value in enumerate(recorded):
            assert_holds(actual[index], value, tolerance=tolerance, where=f"{where}/{index}")
    elif isinstance(recorded, float):
        assert actual == pytest.approx(recorded, abs=tolerance), where
    else:
        assert actual == recorded, where


def assert_exact_on_recording_machine(actual, recorded, *, where=""):
    """For a record of format 3. The caller also compares it with the tolerance that any other machine needs."""
    if ON_RECORDING_MACHINE:
        assert_holds(actual, recorded, where=where)


def only(record, *keys):
    return {key: record[key] for key in keys}


def assert_same_probabilities(actual, recorded, *, tolerance=0.01):
    """Compares logarithms too, because most answers are so sure that a misplaced cluster would not show otherwise."""
    np.testing.assert_allclose(actual, recorded, atol=tolerance / 10)
    logarithms = [np.log(np.clip(probabilities, 1e-30, None)) for probabilities in (actual, recorded)]
    np.testing.assert_allclose(*logarithms, atol=tolerance, rtol=tolerance / 10)


def assert_repeats_probabilities(actual, recorded, *, tolerance=0.01):
    """`assert_same_probabilities` for a record of format 3."""
    assert_same_probabilities(actual, recorded, tolerance=tolerance)
    assert_exact_on_recording_machine(actual.tolist(), recorded)


def assert_repeats_answers(model, queries, recorded, *, trained_tolerance=0.1):
    """The model has just been changed as the one was whose answers format 3 recorded."""
    assert model.classes_.tolist() == recorded["classes"]
    assert_holds(model.info(), only(recorded["info"], "method", "tasks", "parameters", "clusters"))
    tolerance = trained_tolerance if recorded["info"]["method"] == "fbcc" else 0.01
    assert_repeats_probabilities(model.predict_proba(queries), recorded["probabilities"], tolerance=tolerance)


def assert_repeats_choices(model, queries, recorded, corrected):
    """`assert_repeats_answers` where release 0.5 computes confidence, or the borders of corrections, in another way."""
    assert model.classes_.tolist() == recorded["classes"]
    info, then = model.info(), recorded["info"]
    assert_holds(info, only(then, "method", "tasks") | {"clusters": [only(each, "name") for each in then["clusters"]]})
    assert sum(each["images"] for each in info["clusters"]) == sum(each["images"] for each in then["clusters"])
    choices = model.predict(queries)
    assert {query: model.names_[choices[query]] for query in corrected} == corrected
    if not corrected:
        assert choices.tolist() == model.classes_[np.argmax(recorded["probabilities"], axis=1)].tolist()


def assert_same_run(outcome, recorded, *, loss_tolerance=LOSS_TOLERANCE, accuracy_tolerance=ACCURACY_TOLERANCE):
    """Both are in the form that `outcome_of` gives."""
    counts = dict(outcome["parameters"])
    if "learned" in counts:  # The records count a frozen backbone as part of the teacher.
        assert counts.pop("learned") + counts["backbone"] == counts["total"]
        counts["teacher"] += counts.pop("backbone")
    assert counts == recorded["parameters"]
    assert outcome["stored"] == recorded["stored"] | {"bytes": pytest.approx(recorded["stored"]["bytes"], rel=0.01)}

    losses = [pytest.approx(epoch, rel=loss_tolerance, abs=loss_tolerance / 10) for epoch in recorded["losses"]]
    assert outcome["losses"] == losses

    scores = recorded["scores"]
    if "machine" in recorded:  # Format 1, whose spectral score let the order of the images break ties.
        scores = scores | {"spectral": {}}
    assert outcome["scores"].keys() == scores.keys()
    if not any(recorded["losses"]):
        assert_holds(outcome["scores"], scores, tolerance=UNTRAINED_TOLERANCE)
        return
    # The other figures rest on one task's few images, and jump when one of those moves.
    means = {name: {key: score[key] for key in score.keys() & {"acc", "score"}} for name, score in scores.items()}
    assert_holds(outcome["scores"], means, tolerance=accuracy_tolerance)
    assert outcome["newest_task"].keys() == recorded["newest_task"].keys()
    for network, accuracies in recorded["newest_task"].items():
        assert np.mean(outcome["newest_task"][network]) == pytest.approx(np.mean(accuracies), abs=accuracy_tolerance)


def assert_repeats_run(outcome, recorded, *, where="", **tolerances):
    """`assert_same_run` for a record of format 3."""
    assert_same_run(outcome, recorded, **tolerances)
    exact = only(recorded, "losses", "scores", "newest_task", "weights")
    assert_exact_on_recording_machine(outcome, exact, where=where)


def assert_repeats_runs(folder, recorded):
    """`recorded` has the outcomes of a search's or study's runs, by their paths within its `folder`."""
    assert recorded
    for path, outcome in recorded.items():
        run = next(folder.glob(f"{path}.code-*"), folder / path)  # A verdict needs it again, from today's code.
        assert_repeats_run(outcome_of(run), outcome, where=path)


def assert_repeats_search(result, recorded, *, tolerance=ACCURACY_TOLERANCE):
    """The same trials ended in the same way, and the same candidates gave the same winner."""
    assert [trial["chosen"] for trial in result["trials"]] == [trial["chosen"] for trial in recorded["trials"]]
    figures = {
        "trials": [only(trial, "state", "inside", "values", "parameters") for trial in recorded["trials"]],
        "candidates": [
            only(candidate, "trial", "seeds") | {key: only(candidate[key], "mean") for key in ("selection", "report")}
            for candidate in recorded["candidates"]
        ],
        "best": only(recorded["best"], "trial", "verdict"),
        "looks": recorded["looks"],
    }
    assert_holds(result, figures, tolerance=tolerance)
    assert_exact_on_recording_machine(result, figures)
