"""A tuned study, which has trials, reruns and runs of its own: in this process, and on Ray."""

import json
import os
import sys

import pytest

import fbcc
from tests.planted import write_pictures
from tests.support import frozen_teacher

# The loss notes the process of every step, and which of the costly libraries that has imported.
SPY = """
import json, os, pathlib, sys, fbcc

@fbcc.loss("spy")
def spy(step):
    note = pathlib.Path({folder!r}, str(os.getpid()))
    note.write_text(json.dumps([name for name in ("timm", "mlflow", "optuna") if name in sys.modules]))
    return 0 * step.features.mean()
"""
# The features tell the kinds apart. A head learns nothing in so few steps, so that its trials are pruned.
SEARCH = {
    "method.split": "features",
    "sampler": "grid",
    "space": {"method.split": ["features", "head"], "method.student": ["tiny", "linear", "low_rank"]},
    "select": {"top": 1, "seeds": 2, "rounds": 2},
    "prune.first_task": 1,
}
STUDY = {"base": "features", "seeds": 2, "variants": {"tuned": {"search": SEARCH}, "plain": {}}}


@pytest.fixture(scope="module")
def run_study(tmp_path_factory, weights_file):
    """A function that gives the study's result, its search's, and what each process that trained had imported."""
    photos = tmp_path_factory.mktemp("photos")
    for kind in range(6):
        write_pictures(photos / str(kind), [kind], count=20)

    def run(folder, **scale):
        (folder / "spied").mkdir(parents=True)
        (folder / "spy.py").write_text(SPY.format(folder=str(folder / "spied")))
        settings = frozen_teacher(weights_file) | {"method.name": "fbcc", "plugins": [folder / "spy.py"]}
        settings |= {"data": {"path": photos, "tasks": 2, "size": 32, "holdout": 0.4}, "train.epochs": 2}
        settings |= {"method.weights.spy": 1, "scale": scale | {"cpus": 1}, "tracking.enabled": False, "name": "s"}
        study = fbcc.ablate(STUDY, settings, workspace=folder)
        search = json.loads((folder / "searches/s.tuned/result.json").read_text())
        return study, search, {int(note.name): json.loads(note.read_text()) for note in (folder / "spied").iterdir()}

    return run


def test_without_ray_it_runs_in_this_process_and_a_pruned_trial_stops_at_its_rung(run_study, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    _, search, processes = run_study(tmp_path, workers=0)
    assert list(processes) == [os.getpid()]
    trials = search["trials"]
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    for trial in trials:
        folder = tmp_path / f"searches/s.tuned/runs/trial-{trial['number']:03d}"
        assert len(list(folder.glob("checkpoints/task-*"))) == {"complete": 2, "pruned": 1}[trial["state"]]
        assert not (folder / ".lock").exists()


def test_on_ray_two_light_processes_do_it_all(run_study, tmp_path, shared_ray):
    _, search, processes = run_study(tmp_path, workers=1)
    del processes[os.getpid()]  # It rehearses.
    assert list(processes.values()) == [[], []]
    assert "pruned" in {trial["state"] for trial in search["trials"]}
    assert not list(tmp_path.glob("s*/**/.lock"))

    files = [*tmp_path.glob("searches/s.tuned/runs/*/model/backbone-*")]
    assert len(files) > 4 and len({file.stat().st_ino for file in files}) == 1
    winner = fbcc.ContinualClusterer.load(search["best"]["model"])
    assert len(set(winner.predict(write_pictures(tmp_path / "new", range(6), count=3, first_seed=50)))) > 1

    _, here, _ = run_study(tmp_path / "here", workers=0)
    values = [
        {repr(trial["chosen"]): trial["value"] for trial in each["trials"] if trial["value"]} for each in (search, here)
    ]
    both = values[0].keys() & values[1].keys()
    assert len(both) > 1 and all(values[0][chosen] == values[1][chosen] for chosen in both)
