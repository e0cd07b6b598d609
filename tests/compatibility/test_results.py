"""New work gives what it gave in earlier releases."""

import pytest

import fbcc
from tests.compatibility.releases import SEEDED_RUNS, assert_same_rows_regrouped, assert_same_run, settings_in
from tests.support import LOCAL

RUNS = [(version, name) for version, records in SEEDED_RUNS.items() for name in records if name != "half"]
# Its untrained ResNet amplifies rounding most: a loss moved by 0.3%, and an accuracy by two images in 24.
LOOSER = {"fine-tuned": {"loss_tolerance": 0.015, "accuracy_tolerance": 0.17}}


def test_the_public_names():
    released = {"BadInput", "ContinualClusterer", "RunFailed", "train", "tune", "ablate", "results"}
    released |= {"student", "loss", "method", "dataset", "Method", "MethodSettings"}
    assert released <= {name for name in fbcc.__all__ if getattr(fbcc, name)}


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_a_seeded_run_gives_the_scores_and_losses_that_it_gave(version, name, unpacked, tmp_path):
    recorded = SEEDED_RUNS[version][name]
    settings = settings_in(unpacked(version), [*recorded["words"], *LOCAL, "name=new"])
    settings["methods.fbcc.assignment"] = "experts"  # The default then.
    if name == "frozen":  # Format 1 had no name for this method.
        settings["method.name"] = "frozen"
    result = fbcc.train("digits", settings, workspace=tmp_path)
    if result["config"]["method"]["name"] in ("frozen", "embeddings"):
        assert_same_rows_regrouped(result, recorded)
    else:
        assert_same_run(result, tmp_path / "runs/new", recorded, **LOOSER.get(name, {}))
