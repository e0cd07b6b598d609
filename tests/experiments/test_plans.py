"""Runs, searches and studies resume from their own plans, whatever a later release ships."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fbcc.roots.ablations import loading as studies
from fbcc.roots.tune import loading as searches

import fbcc
from fbcc import storage
from fbcc.config import layers
from fbcc.config.reading import parse_overrides
from fbcc.runs import plan as plans
from fbcc.runs.streams import Streams
from fbcc.storage import records
from fbcc.storage.workspace import Workspace
from tests.forks import ROOT
from tests.support import LOCAL

BRIEF = parse_overrides([*LOCAL, "data.per_class=10", "data.tasks=[2,2]", "train.epochs=1", "scoring.spectral=false"])
BRIEF |= {"name": "x", "scale.gpu": False}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """Copies of the shipped files, which fbcc reads in their place."""
    monkeypatch.chdir(tmp_path)
    for module, folder in ((layers, "PRESETS"), (searches, "SEARCHES"), (studies, "STUDIES")):
        monkeypatch.setattr(module, folder, shutil.copytree(getattr(module, folder), tmp_path / folder.lower()))
    return tmp_path


def as_older(folder, version=2):
    """Formats 1 and 2 stored no plan."""
    identity = storage.read_record(folder / "identity.json")
    (folder / plans.PLAN_FILE).unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "FORMAT", version)
        storage.write_record(folder / "identity.json", identity)


def test_a_run_outlives_its_preset(shipped):
    result = fbcc.train("digits", BRIEF)
    (shipped / "presets/digits.yaml").unlink()
    assert fbcc.train("digits", BRIEF) == result


def test_what_the_user_changes_is_refused_by_name_unless_it_is_free(shipped):
    own = shipped / "own.yaml"
    own.write_text("base: digits\nname: x\nmethod.students: 2\nmethod.assignment: heads\n")
    words = {key: value for key, value in BRIEF.items() if key != "name"}
    fbcc.train(own, words | {"seed": 1})
    for changed, message in (({"seed": 2}, "seed was 1, now 2"), ({}, "seed was 1, now 0")):
        with pytest.raises(fbcc.BadInput, match=message):
            fbcc.train(own, words | changed)
    free = {"seed": 1, "scale.retries": 3, "train.checkpoint_seconds": 5, "tracking.experiment": "other"}
    assert fbcc.train(own, words | free)["config"]["scale"]["retries"] == 3

    original = own.read_text()
    (shipped / "presets/other.yaml").write_text("base: digits\naugment.flip: 0.5")
    for old, new, message in (
        ("students: 2", "students: 4", "method.students was 2, now 4"),
        ("method.students: 2", "", "method.students was 2, now 3"),
        ("digits", "other", "augment.flip was 0.0, now 0.5"),
    ):
        own.write_text(original.replace(old, new))
        with pytest.raises(fbcc.BadInput, match=message):
            fbcc.train(own, words | {"seed": 1})


def test_an_older_run_keeps_its_settings_when_its_preset_changes(shipped):
    result = fbcc.train("digits", BRIEF | {"method.name": "kmeans"})
    as_older(shipped / "fbcc-runs/runs/x")
    edit(shipped / "presets/digits.yaml", "size: 16", "size: 12, fit: pad")
    edit(shipped / "presets/digits.yaml", "methods:", "methods:\n  kmeans: {features: teacher}\n")
    assert fbcc.train("digits", BRIEF | {"method.name": "kmeans"}) == result
    with pytest.raises(fbcc.BadInput, match=r"data.size was 16, now 12"):
        fbcc.train("digits", BRIEF | {"method.name": "kmeans", "data.size": 12})
    with pytest.raises(fbcc.BadInput, match=r"method.name was kmeans, now fbcc"):
        fbcc.train("digits", BRIEF)
    recovered = plans.load(shipped / "fbcc-runs/runs/x")
    assert plans.configure(recovered, recovered.get_base_layer("fashion-mnist")).data.name == "fashion-mnist"


def test_older_work_that_gave_fbcc_a_frozen_teacher_resumes_as_frozen(shipped, weights_file):
    words = BRIEF | {"teacher.arch": "test_resnet", "teacher.pretrained": weights_file, "teacher.input_size": 32}
    result = fbcc.train("digits", words | {"method.name": "frozen"})
    as_older(shipped / "fbcc-runs/runs/x")
    recovered = plans.load(shipped / "fbcc-runs/runs/x")
    assert recovered.normalise(recovered.get_base_layer("digits"))["method.name"] == "frozen"
    assert fbcc.train("digits", words | {"method.students": 5}) == result
    with pytest.raises(fbcc.BadInput, match=r"method.name was frozen, now fbcc"):
        fbcc.train("digits", words | {"teacher.fine_tune": True})


def test_an_older_shipped_study_keeps_its_variants_metrics_and_seeds(shipped):
    study = shipped / "studies/pair.yaml"
    study.write_text(
        "vary_data: false\nmethod.assignment: heads\nseeds: 1\nvariants:\n  whole: {}\n  rival: {method.name: cassle}\n"
    )
    before = fbcc.ablate("pair", BRIEF)
    as_older(shipped / "fbcc-runs/studies/x", version=1)
    edit(
        study,
        "vary_data: false\nmethod.assignment: heads\nseeds: 1",
        "defaults: {method.assignment: carried}\nseeds: 2",
    )
    edit(study, "variants:", "metrics: [global/acc]\nvariants:\n  added: {method.students: 2}")
    edit(shipped / "presets/digits.yaml", "distillation: 1.5", "distillation: 2")
    assert fbcc.ablate("pair", BRIEF)["variants"] == before["variants"]


def test_an_older_shipped_search_keeps_its_base_space_and_objective(shipped):
    streams = Streams(Workspace(shipped))
    words = BRIEF | {"space.method.lr.student": {"log": [1e-4, 1e-2], "when": {"method.student": "tiny"}}}
    before = searches.load("digits", words, streams)
    identity = before.make_search_key(streams).identity
    del identity["data.colours"]
    storage.write(shipped / "searches/x/identity.json", json.dumps({"format": 1} | identity))
    edit(shipped / "searches/digits.yaml", "trials: 20", "trials: 20\nmethod.assignment: heads")
    edit(shipped / "searches/digits.yaml", "space:", "objective: known\nspace:\n  augment.flip: [0, 0.5]")
    after = searches.load("digits", words, streams)
    assert after.make_search_key(streams).identity == identity | {"data.colours": "raw"}
    assert (before.settings.select.rounds, after.settings.select.rounds) == (4, 1)


PROGRAM = """
import json, sys, fbcc
words, count = json.loads(sys.argv[1]), int(sys.argv[2])
search = fbcc.tune("digits", words | {"trials": count, "select.top": 1, "select.seeds": 1, "select.floor": False})
study = fbcc.ablate("imbalance", words | {"seeds": count, "data.imbalanced": False})
runs = [fbcc.train("digits", words | {"name": name})["config"] for name in ("x", f"new-{count}")]
print(json.dumps({"search": search, "study": study, "run": runs[0], "new": runs[1]}))
"""


@pytest.mark.slow
def test_a_release_may_change_presets_defaults_and_shipped_files(tmp_path):
    release = tmp_path / "release"
    for package in ("fbcc", "tune", "ablations"):
        shutil.copytree(ROOT / package, release / package)

    def work(count):
        command = [sys.executable, "-c", PROGRAM, json.dumps(BRIEF), str(count)]
        output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(release)})
        return json.loads(output.splitlines()[-1])

    before = work(1)
    shutil.rmtree(tmp_path / "fbcc-runs/runs/x/model")
    Path(tmp_path, "fbcc-runs/runs/x/result.json").unlink()
    edit(release / "fbcc/presets/digits.yaml", "size: 16", "size: 12")
    edit(
        release / "fbcc/methods/fbcc_settings.py",
        "temperature: PositiveFloat = 0.5",
        "temperature: PositiveFloat = 0.2",
    )
    edit(release / "fbcc/data/augment.py", "jitter: Probability = 0.8", "jitter: Probability = 0.1")
    edit(release / "tune/searches/digits.yaml", "[tiny, small, medium]", "[tiny]\n  augment.flip: [0.5]")
    (release / "ablations/studies/imbalance.yaml").unlink()
    after = work(2)

    def changed(config):
        return config["data"]["size"], config["method"]["instance_temperature"], config["augment"]["jitter"]

    assert changed(after["new"]) == (12, 0.2, 0.1)
    assert after["run"] == before["run"]
    first, second = after["search"]["trials"]
    assert first == before["search"]["trials"][0]
    assert second["chosen"].keys() == first["chosen"].keys() and changed(second["config"]) == (16, 0.5, 0.8)
    assert [variant["metrics"]["known/acc"]["n"] for variant in after["study"]["variants"]] == [2, 2]
    table = fbcc.results(tmp_path / "fbcc-runs").query("kind == 'seed'")
    assert set(table["method.instance_temperature"]) == {0.5} and set(table["data.size"]) == {16}
