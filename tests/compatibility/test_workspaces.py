"""Stored workspaces are listed, their searches and studies extend, and their registered models still answer."""

import csv
import json

import mlflow.pyfunc
import numpy as np
import pytest

import fbcc
from tests.compatibility.releases import FORMATS, MADE_IN, SEEDED_RUNS, WORK, assert_holds, fixture_folder, settings_in


def record_of(name, version, home):
    """The words and the result of the finished search or study."""
    if version == 1:
        return json.loads((home / f"{name}.json").read_text())
    return json.loads(json.dumps(WORK[version][name]).replace(MADE_IN, str(home)))


@pytest.mark.parametrize(
    ("version", "kinds", "name", "protocol"),
    [
        (1, {"run": 10, "trial": 3, "rerun": 4, "seed": 4}, "icarl", "class_il"),
        (2, {"run": 11, "trial": 6, "rerun": 4, "seed": 6}, "icarl", "class_il"),
        (3, {"run": 6, "trial": 9, "rerun": 7}, "on-rows", "global"),
    ],
)
def test_a_workspace_is_listed(version, kinds, name, protocol, home):
    table = fbcc.results("workspace")
    assert table.kind.value_counts().to_dict() == kinds
    recorded = SEEDED_RUNS[version][name]["scores"][protocol]["acc"]
    assert table.set_index("name").loc[name, f"{protocol}/acc"] == recorded


@pytest.mark.parametrize("version", [1, 2])
def test_a_study_is_not_run_again_until_it_gains_variants_that_other_code_makes(version, home, home_cli):
    stored = record_of("study", version, home)
    settings = settings_in(home, [*stored["words"][2:], "scale.workers=0"])
    figures = {key: stored["result"][key] for key in ("name", "run_id", "variants", "report")}
    for metric in (metric for variant in figures["variants"] for metric in variant["metrics"].values()):
        for key in ("detectable", "seeds_needed"):  # Two seeds cannot estimate them.
            metric.pop(key, None)
    assert_holds(fbcc.ablate("study.yaml", settings, workspace="workspace"), figures)

    grown = "seeds: 2\ngrid: {method.matches: [3]}\nvariants: {plain: {}, wide: {method.stride: 3}}"
    (home / "study.yaml").write_text(grown)
    plain, wide = fbcc.ablate("study.yaml", settings, workspace="workspace")["variants"]
    three, six = stored["result"]["variants"]
    assert plain["name"] == "plain matches=3" and not {*plain["run_ids"]} & {*three["run_ids"]}
    assert plain["metrics"]["known/acc"]["mean"] == pytest.approx(three["metrics"]["known/acc"]["mean"])
    rows = csv.DictReader((home / "workspace/studies/study/runs.csv").read_text().splitlines())
    assert [row["run_id"] for row in rows] == [*plain["run_ids"], *wide["run_ids"], *six["run_ids"]]
    assert {*three["run_ids"], *plain["run_ids"]} <= set(fbcc.results("workspace").run_id)
    assert home_cli.mlflow.get_run(plain["run_ids"][0]).info.run_name == "seed 0, plain 3 (matches)"


@pytest.mark.parametrize("version", [1, 2])
def test_a_search_keeps_its_winner_and_extends(version, home, home_cli):
    stored = record_of("search", version, home)
    assert home_cli.json("best", "search")["run_id"] == stored["result"]["best"]["run_id"]

    *earlier, added = home_cli.json(*stored["words"], "trials=4", "scale.workers=0")["trials"]
    kept = ("chosen", "state", "values", "run_id")
    assert_holds(earlier, [{key: trial[key] for key in kept} for trial in stored["result"]["trials"]])
    assert added["state"] == "complete"


@pytest.mark.parametrize("version", FORMATS)
def test_registered_models_answer_as_they_did_after_the_registry_gains_another(version, home, home_cli):
    another = "workspace/runs/embeddings/model" if version == 3 else "workspace/runs/kmeans/model"
    home_cli.run("model", "register", another, "--name", "another")

    def champion(name):
        return mlflow.pyfunc.load_model(home_cli.mlflow.get_model_version_by_alias(name, "champion").source)

    if version == 1:  # No answers were recorded, so they are compared with those of the winner's own folder.
        images = np.load(fixture_folder(1) / "images.npy")
        winner = fbcc.ContinualClusterer.load(record_of("search", 1, home)["result"]["best"]["model"])
        assert champion("search").predict(images)["cluster"].tolist() == winner.predict(images).tolist()
        return
    files = [file.read_bytes() for file in sorted((home / "queries").iterdir())]
    for name in ("search", "shop"):
        assert_holds(champion(name).predict(files).to_dict("records"), WORK[version][name]["served"], tolerance=0.001)
