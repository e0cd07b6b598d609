"""New work gives what it gave in earlier releases."""

import pytest

import fbcc
from tests.compatibility.releases import (
    CONTINUED,
    ON_RECORDING_MACHINE,
    SEEDED_RUNS,
    UNTRAINED_TOLERANCE,
    assert_holds,
    assert_repeats_run,
    assert_same_run,
    settings_in,
)
from tests.fixtures.records import outcome_of
from tests.support import LOCAL

REPEATED = {
    1: {"half", "frozen", "kmeans", "stam"},
    2: {"heads", "co2l", "icarl", "fnc2-prototypes"},
}
"""Runs whose method and assigner another format's run has too, over at least as many tasks."""
EARLIER_RUNS = [(version, name) for version in (1, 2) for name in SEEDED_RUNS[version] if name not in REPEATED[version]]
# Its untrained ResNet amplifies rounding most: a loss moved by 0.3%, and an accuracy by two images in 24.
LOOSER = {"fine-tuned": {"loss_tolerance": 0.015, "accuracy_tolerance": 0.17}}
UPGRADE_STEPS = {"temi": ["method.bottleneck=null", "method.hidden=128", "method.heads=16"]}
"""The words that the changelog gives for comparing a new run with an old one."""


def test_the_public_names():
    released = {"BadInput", "ContinualClusterer", "RunFailed", "train", "tune", "ablate", "results"}
    released |= {"student", "loss", "method", "dataset", "Method", "MethodSettings"}
    assert released <= {name for name in fbcc.__all__ if getattr(fbcc, name)}


def train(preset, words, home, workspace):
    """The outcome of a new run, with the figures as `fbcc.train` returns them."""
    result = fbcc.train(preset, settings_in(home, [*words, *LOCAL, "name=new"]), workspace=workspace)
    return outcome_of(workspace / "runs/new") | result


@pytest.mark.parametrize(("version", "name"), EARLIER_RUNS)
def test_a_seeded_run_of_an_earlier_format_gives_the_scores_and_losses_that_it_gave(version, name, unpacked, tmp_path):
    original, repeated = SEEDED_RUNS[version][name], CONTINUED[version, "repeat", name]
    outcome = train("digits", repeated["words"], unpacked(version), tmp_path)

    assert_repeats_run(outcome, repeated, **LOOSER.get(name, {}))
    if outcome["config"]["method"]["name"] not in ("frozen", "embeddings"):
        assert_same_run(outcome, original, **LOOSER.get(name, {}))
    elif "spectral" in original["scores"]:  # The rows are the same, but since format 3 the memory groups them.
        assert_holds(outcome["scores"]["spectral"], original["scores"]["spectral"], tolerance=UNTRAINED_TOLERANCE)


@pytest.mark.parametrize("name", SEEDED_RUNS[3])
def test_a_seeded_run_of_format_3_gives_the_scores_and_losses_that_it_gave(name, unpacked, tmp_path):
    recorded = SEEDED_RUNS[3][name]
    words = [*UPGRADE_STEPS.get(name, ()), *recorded["words"]]
    assert_repeats_run(train(recorded["preset"], words, unpacked(3), tmp_path), recorded)


@pytest.mark.skipif(not ON_RECORDING_MACHINE, reason="not format-3/machine.json, so all records get tolerances")
def test_on_the_recording_machine_the_smallest_change_to_a_run_is_noticed(unpacked, tmp_path):
    recorded = SEEDED_RUNS[3]["on-rows"]
    outcome = train("features", [*recorded["words"], "method.lr.heads=0.00200001"], unpacked(3), tmp_path)
    assert_same_run(outcome, recorded)
    with pytest.raises(AssertionError):
        assert_repeats_run(outcome, recorded)
