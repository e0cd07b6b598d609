"""The fixtures that tests/fixtures/make.py wrote, and how today's results are compared with them."""

import hashlib
import json

import numpy as np
import pytest
import yaml
from safetensors import safe_open

from tests.support import ROOT

FORMATS = [1, 2]
MADE_IN = "/tmp/fbcc-fixture"

# Processors round sums differently, and training amplifies that. The seeded runs were compared on an Intel Xeon with
# AVX-512 and an AMD EPYC with AVX2, the latter also held to SSE4 (ATEN_CPU_CAPABILITY, ONEDNN_MAX_CPU_ISA and
# MKL_ENABLE_INSTRUCTIONS). Except in `fine-tuned`, which has its own limits, a loss moved by at most 0.06%, and an
# accuracy by one image in 24. No score of a run that trains no network moved by 0.0005.
LOSS_TOLERANCE = 0.003
ACCURACY_TOLERANCE = 0.09  # Two images in 24.
REGROUPED_TOLERANCE = 0.08
UNTRAINED_TOLERANCE = 0.002


def fixture_folder(version):
    return ROOT / f"tests/fixtures/format-{version}"


def lines_of(version, file):
    return [json.loads(line) for line in (fixture_folder(version) / file).read_text().splitlines()]


def by_name(version, file):
    return {record["name"]: record for record in lines_of(version, file)}


SEEDED_RUNS = {version: by_name(version, "results.jsonl") for version in FORMATS}
WORK = by_name(2, "work.jsonl")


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


def history_of(run):
    """The events in the newest checkpoint of a run's folder."""
    with safe_open(max(run.glob("checkpoints/task-*.safetensors")), "pt") as checkpoint:
        return json.loads(checkpoint.metadata()["fbcc"])["history"]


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


def assert_same_probabilities(actual, recorded, *, tolerance=0.01):
    """Compares logarithms too, because most answers are so sure that a misplaced cluster would not show otherwise."""
    np.testing.assert_allclose(actual, recorded, atol=tolerance / 10)
    logarithms = [np.log(np.clip(probabilities, 1e-30, None)) for probabilities in (actual, recorded)]
    np.testing.assert_allclose(*logarithms, atol=tolerance, rtol=tolerance / 10)


def assert_same_rows_regrouped(result, recorded):
    """For a run in which nothing trains. Its rows are the same, but the memory groups them by other rules."""
    assert result["parameters"]["teacher"] == recorded["parameters"]["teacher"]
    assert result["stored"]["images"] == 0
    assert result["scores"].keys() == recorded["scores"].keys()
    for name, score in recorded["scores"].items():
        mean = {key: score[key] for key in score.keys() & {"acc", "score"}}
        tolerance = UNTRAINED_TOLERANCE if name == "spectral" else REGROUPED_TOLERANCE
        assert_holds(result["scores"][name], mean, tolerance=tolerance, where=name)


def assert_same_run(result, folder, recorded, *, loss_tolerance=LOSS_TOLERANCE, accuracy_tolerance=ACCURACY_TOLERANCE):
    """`result` is that of `fbcc train`, and `folder` the run's."""
    assert result["parameters"] == recorded["parameters"]
    assert result["stored"] == recorded["stored"] | {"bytes": pytest.approx(recorded["stored"]["bytes"], rel=0.01)}

    losses = [event["losses"] for event in history_of(folder) if "losses" in event]
    assert losses == [pytest.approx(epoch, rel=loss_tolerance, abs=loss_tolerance / 10) for epoch in recorded["losses"]]

    scores = recorded["scores"]
    if "machine" in recorded:  # Format 1, whose spectral score let the order of the images break ties.
        scores = scores | {"spectral": {}}
    assert result["scores"].keys() == scores.keys()
    if not any(recorded["losses"]):
        assert_holds(result["scores"], scores, tolerance=UNTRAINED_TOLERANCE)
        return
    # The other figures rest on one task's few images, and jump when one of those moves.
    means = {name: {key: score[key] for key in score.keys() & {"acc", "score"}} for name, score in scores.items()}
    assert_holds(result["scores"], means, tolerance=accuracy_tolerance)
    assert result["newest_task"].keys() == recorded["newest_task"].keys()
    for network, accuracies in recorded["newest_task"].items():
        assert np.mean(result["newest_task"][network]) == pytest.approx(np.mean(accuracies), abs=accuracy_tolerance)
