"""What earlier releases stored must open in this one. Never regenerate a fixture: add the next format's beside it."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import fbcc
from fbcc.config.layers import preset_settings
from fbcc.config.reading import read_words
from fbcc.config.schema import validate
from fbcc.images.shape import Shape
from fbcc.model.migrations import models as migrations
from fbcc.model.model import Model
from fbcc.model.settings import ModelSettings
from fbcc.runs.config import make_config
from fbcc.runs.run import IDLE, Run
from fbcc.training import checkpoints
from tests.support import LOCAL, ROOT, Cli, stream_of

FORMAT_1 = ROOT / "tests/fixtures/format-1"
RECORDED = {record["name"]: record for record in map(json.loads, (FORMAT_1 / "results.jsonl").read_text().splitlines())}
MADE_IN = "/tmp/fbcc-fixture"
MACHINE = [torch.cpu.get_capabilities()["cpu_name"], torch.backends.cpu.get_cpu_capability(), torch.__version__]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(FORMAT_1 / "workspace.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("format-1"), filter="data")
    return folder


@pytest.fixture
def home(unpacked, tmp_path, monkeypatch):
    """What release 0.1 stored, as if it had been made here. Its MLflow database still has the old place."""
    home = shutil.copytree(unpacked, tmp_path / "home")
    for file in (*home.rglob("*.json"), *home.rglob("*.yaml")):
        file.write_text(file.read_text().replace(MADE_IN, str(home)))
    monkeypatch.chdir(home)
    return home


def settings_of(words, home):
    return read_words(word.replace(MADE_IN, str(home)) for word in [*words, *LOCAL])


def assert_as_recorded(result, folder, record):
    """Exactly on the processor that recorded it. Elsewhere sums round differently, and training amplifies that."""
    losses = [event.losses for event in checkpoints.newest(folder / "checkpoints").history if hasattr(event, "losses")]
    if record["machine"] == MACHINE:
        assert losses == record["losses"]
        assert all(result[key] == record[key] for key in ("newest_task", "parameters", "stored"))
        corrected = {"spectral": None}  # Release 0.1 let the order of the images break ties.
        assert result["scores"] | corrected == record["scores"] | corrected
    assert [list(each) for each in losses] == [list(each) for each in record["losses"]]
    for found, recorded in list(zip(losses, record["losses"], strict=True))[:3]:
        assert found == pytest.approx(recorded, rel=0.05, abs=0.02)
    assert result["parameters"] == pytest.approx(
        record["parameters"], rel=0.1 if "long_term" in record["parameters"] else 0
    )
    assert result["scores"].keys() == record["scores"].keys()


def assert_holds(found, released):
    """A later release may add keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(found[key], value)
    elif isinstance(released, list):
        for pair in zip(found, released, strict=True):
            assert_holds(*pair)
    else:
        assert found == released


def test_the_public_names():
    released = {"BadInput", "ContinualClusterer", "RunFailed", "train", "tune", "ablate", "results"}
    released |= {"student", "loss", "method", "dataset", "Method", "MethodSettings"}
    assert released <= {name for name in fbcc.__all__ if getattr(fbcc, name)}


@pytest.mark.parametrize("name", [name for name in RECORDED if name != "half"])
def test_a_seeded_run_gives_what_it_gave(name, unpacked, tmp_path):
    result = fbcc.train("digits", settings_of([*RECORDED[name]["words"], "name=new"], unpacked), workspace=tmp_path)
    assert_as_recorded(result, tmp_path / "runs/new", RECORDED[name])


@pytest.mark.parametrize("name", [name for name, record in RECORDED.items() if "probabilities" in record])
def test_a_stored_model_predicts_as_it_did_and_learns_on(name, unpacked, tmp_path):
    model, images = (
        fbcc.ContinualClusterer.load(unpacked / "workspace/runs" / name / "model"),
        load_digits().images[:8] * 15,
    )
    np.testing.assert_allclose(model.predict_proba(images.astype(np.uint8)), RECORDED[name]["probabilities"], atol=1e-3)
    model.partial_fit(255 - images.astype(np.uint8), list("xyxyxyxy"), n_clusters=2).save(tmp_path)
    assert fbcc.ContinualClusterer.load(tmp_path).clusters_per_task_ == [2, 2, 2, 2]


def test_a_stored_model_with_a_frozen_teacher_knows_its_kinds_again(unpacked):
    model = fbcc.ContinualClusterer.load(unpacked / "workspace/runs/frozen/model")
    again = (
        stream_of(make_config(preset_settings("digits"), settings_of(RECORDED["frozen"]["words"], unpacked)))
        .tasks[0]
        .images
    )
    assert model.partial_fit(again, n_new=0).clusters_per_task_ == [2, 2, 2, 0]
    arrivals = dict(model.model_.table.arrivals)
    assert arrivals.get(0, 0) + arrivals.get(1, 0) > 0.6 * len(again)  # Its teacher is untrained.


def test_the_photos_preset_of_a_stored_run_keeps_its_teacher():
    assert preset_settings("photos", version=1)["teacher.pretrained"] == "resnet50.a1_in1k"
    assert preset_settings("cifar10-pretrained")["teacher.pretrained"] == "resnet50.a1_in1k"


def test_a_stored_model_with_experts_predicts_as_it_did():
    model, images = fbcc.ContinualClusterer.load(FORMAT_1 / "model"), np.load(FORMAT_1 / "images.npy")
    np.testing.assert_allclose(model.predict_proba(images), np.load(FORMAT_1 / "probabilities.npy"), atol=1e-3)
    assert model.partial_fit(255 - images, n_clusters=3).clusters_per_task_ == [2, 3]


def test_every_method_still_holds_the_tensors_that_it_stored():
    """Each line is a model's settings and its shapes after two tasks, which is what loading one compares."""
    for record in map(json.loads, (FORMAT_1 / "layouts.jsonl").read_text().splitlines()):
        model = Model(validate(ModelSettings, record["recipe"]), Shape(1, 16), record["clusters"])
        assert {name: list(each.shape) for name, each in model.state_dict().items()} == migrations.tensors(
            record["tensors"], 1
        )


def test_a_run_stopped_between_tasks_resumes_from_its_stored_config(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    config, heard = make_config(preset_settings(str(folder / "config.yaml"))), []
    result = Run(config, folder, None).execute(stream_of(config), IDLE, heard.append)
    (checkpoint,) = (FORMAT_1 / "run/checkpoints").iterdir()
    assert str(heard[0].seconds).encode() in checkpoint.read_bytes()  # Retold, not trained again.
    assert len(result["scores"]["known"]["matrix"]) == 2


def test_a_run_killed_within_a_task_ends_as_an_unbroken_one_did_in_its_own_mlflow_run(home):
    folder = home / "workspace/runs/half"
    run_id = json.loads((folder / "mlflow.json").read_text())["run_id"]
    result = fbcc.train(folder / "config.yaml", workspace="workspace")
    assert_as_recorded(result, folder, RECORDED["half"])
    steps = [metric.step for metric in Cli(home / "workspace").mlflow.get_metric_history(run_id, "loss/entropy")]
    assert result["run_id"] == run_id and steps == list(range(1, 67))


def test_a_finished_run_with_a_frozen_teacher_is_still_the_same_run(home):
    result = fbcc.train("workspace/runs/frozen/config.yaml", workspace="workspace")
    assert (result["config"]["method"], result["scores"]) == ({"name": "frozen"}, RECORDED["frozen"]["scores"])


def test_a_stored_workspace_is_listed(home):
    table = fbcc.results("workspace")
    assert table.kind.value_counts().to_dict() == {"run": 10, "trial": 3, "rerun": 4, "seed": 4}
    assert table.set_index("name").loc["der", "class_il/acc"] == RECORDED["der"]["scores"]["class_il"]["acc"]


def test_a_stored_study_is_not_run_again_and_keeps_its_runs_when_it_gains_variants(home):
    stored = json.loads((home / "study.json").read_text())
    settings = read_words([*stored["words"][2:], "scale.workers=0"])
    assert_holds(fbcc.ablate("study.yaml", settings, workspace="workspace"), stored["result"])

    Path("study.yaml").write_text(
        "seeds: 2\ngrid: {method.matches: [3]}\nvariants: {plain: {}, wide: {method.stride: 3}}"
    )
    plain, wide = fbcc.ablate("study.yaml", settings, workspace="workspace")["variants"]
    three, six = stored["result"]["variants"]
    assert (plain["name"], plain["run_ids"]) == ("plain matches=3", three["run_ids"])
    listed = [
        row["run_id"] for row in csv.DictReader((home / "workspace/studies/study/runs.csv").read_text().splitlines())
    ]
    assert listed == [*three["run_ids"], *wide["run_ids"], *six["run_ids"]]
    assert Cli(home / "workspace").mlflow.get_run(plain["run_ids"][0]).info.run_name == "seed 0, plain 3 (matches)"


@pytest.mark.slow
def test_a_stored_search_keeps_its_champion_and_extends(home):
    stored, cli = json.loads((home / "search.json").read_text()), Cli(home / "workspace")
    assert cli.json("best", "search")["run_id"] == stored["result"]["best"]["run_id"]
    champion = mlflow.pyfunc.load_model(cli.mlflow.get_model_version_by_alias("search", "champion").source)
    assert len(champion.predict(np.zeros((3, 8, 8), np.uint8))) == 3
    trials = cli.json(*stored["words"], "trials=4")["trials"]
    kept = ("chosen", "state", "values", "run_id")
    assert [[each[key] for key in kept] for each in trials[:3]] == [
        [each[key] for key in kept] for each in stored["result"]["trials"]
    ]
    assert trials[3]["state"] == "complete"
