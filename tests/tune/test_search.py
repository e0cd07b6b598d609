"""Searches on real Ray and real MLflow."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import psutil
import pytest

from fbcc.runtime.placement import this_machine
from tests.support import LOCAL, TINY, wait_for

pytestmark = pytest.mark.slow
BRIEF = [*TINY, "select.top=1", "select.seeds=1", "select.rounds=1"]


def trial_files(cli, name):
    return [json.loads(path.read_text()) for path in sorted((cli.workspace / "searches" / name).glob("trials/trial-*"))]


def test_pruned_diverged_crashed_and_oversized_trials_neither_win_nor_end_the_search(cli, tmp_path):
    (tmp_path / "mixed.yaml").write_text("""
        base: digits
        trials: 12
        limits: {parameters/students: 200000}
        space:
          method.student: [small, small, tiny, mobilenet_v3_small]
          method.weights.entropy: [1, 2, 0.5, 1e39]
          method.lr.student: {log: [1e-4, 1e-2]}
    """)
    process = cli.start(
        "tune",
        tmp_path / "mixed.yaml",
        *BRIEF,
        "select.seeds=2",
        "scale.retries=0",
        "data.per_class=100",
        "name=s",
        "--json",
    )

    def training_a_later_trial():
        for child in psutil.Process(process.pid).children(recursive=True):
            try:
                locks = [file.path for file in child.open_files() if "/runs/trial-" in file.path]
            except psutil.Error:
                continue
            if locks and "trial-000" not in locks[0]:
                return child

    wait_for(training_a_later_trial, process).kill()
    out, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    result = json.loads(out)
    trials = result["trials"]
    reasons = " ".join(f"{trial['state']}: {trial['reason']}" for trial in trials)
    for expected in (
        "pruned: ASHA",
        "failed: the entropy loss",
        "failed: its process was lost",
        "rejected: parameters/students",
    ):
        assert expected in reasons
    assert len(trials) == 12 and all((trial["value"] is not None) == (trial["state"] == "complete") for trial in trials)
    assert trials[0]["state"] == "complete" and trials[0]["config"]["method"]["student"] == "small"
    assert trials[result["best"]["trial"]]["state"] == "complete"
    assert result["best"]["reported_on"] == "reserved/global/acc"

    runs = {run.info.run_id: run for run in cli.mlflow_runs()}
    assert "RUNNING" not in {run.info.status for run in runs.values()}
    for trial in (trial for trial in trials if trial["run_id"]):
        tags = runs[trial["run_id"]].data.tags
        assert (tags["state"], tags["mlflow.parentRunId"]) == (trial["state"], result["run_id"])
    assert Counter(run.data.params["seed"] for run in runs.values() if run.data.tags["kind"] == "rerun") == {
        "1": 2,
        "2": 2,
    }
    assert {"history.png", "importances.png", "best.yaml"} <= {
        each.path for each in cli.mlflow.list_artifacts(result["run_id"])
    }

    parent, experiment = runs[result["run_id"]].data, runs[result["run_id"]].info.experiment_id
    assert parent.tags["best.method.student"] == result["best"]["config"]["method"]["student"]
    assert "method.student" not in parent.params and "fresh seed(s)" in parent.tags["mlflow.note.content"]
    ranking = cli.mlflow.search_runs([experiment], "tags.kind = 'trial'", order_by=["metrics.`global/acc` DESC"])
    complete = [run.data.tags["state"] == "complete" for run in ranking]
    assert complete == sorted(complete, reverse=True)
    assert "Pareto front" in Path(result["report"]).read_text()

    cli.workspace = cli.workspace.rename(tmp_path / "moved")
    cli.env["FBCC_WORKSPACE"] = str(cli.workspace)
    assert cli.json("best", "mixed")["run_id"] == result["best"]["run_id"]
    champion = cli.mlflow.get_model_version_by_alias("mixed", "champion")
    assert champion.run_id == result["best"]["run_id"]
    served = mlflow.pyfunc.load_model(champion.source)
    assert len(served.predict(np.zeros((3, 8, 8), np.uint8))) == 3 and "0 for black" in champion.description
    assert set(served.metadata.signature.outputs.input_names()) <= set(served.predict(served.input_example))
    assert "\nfbcc" not in Path(mlflow.pyfunc.get_model_dependencies(champion.source)).read_text()
    (tmp_path / "best.yaml").write_text(cli.run("best", "mixed").stdout)
    assert cli.json("train", tmp_path / "best.yaml", *LOCAL)["config"]["method"] == result["best"]["config"]["method"]
    smallest = result["trade_off"][0]
    (tmp_path / "small.yaml").write_text(cli.run("best", "mixed", "--max-parameters", smallest["parameters"]).stdout)
    assert cli.json("train", tmp_path / "small.yaml", *LOCAL)["parameters"]["total"] == smallest["parameters"]


def test_a_killed_search_resumes_and_then_extends(cli):
    words = ["tune", "digits", *BRIEF, "objective=[heads/known,parameters]", "name=s"]
    process = cli.start(*words, "trials=5")
    wait_for(lambda: sum(trial["state"] == "complete" for trial in trial_files(cli, "s")) >= 2, process)
    for each in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
        os.kill(each.pid, signal.SIGKILL)
    process.communicate()
    before = trial_files(cli, "s")
    assert "space" in cli.run(*words, "trials=5", "space.method.students=[2,3]", status=2).stderr

    for count in (5, 6):
        result = cli.json(*words, f"trials={count}")
        after = trial_files(cli, "s")
        assert [trial["state"] for trial in after] == ["complete"] * count
        assert all(
            old == new if old["state"] == "complete" else old["chosen"] == new["chosen"]
            for old, new in zip(before, after, strict=False)
        )
        assert len({json.dumps(trial["chosen"]) for trial in after}) == count
        before = after
    runs = cli.mlflow_runs()
    assert Counter(run.data.tags["kind"] for run in runs).items() >= {"search": 1, "trial": 6}.items()
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert result["pareto"] and "pareto.png" in {each.path for each in cli.mlflow.list_artifacts(result["run_id"])}


@pytest.mark.skipif(this_machine().cpus < 2, reason="needs two cores")
def test_two_worker_trials_run_on_two_cores_and_a_stopped_one_frees_them(cli):
    """The second trial's head is never trained, so ASHA stops it. The rerun then needs both cores again."""
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    fixed = [
        f"space.method.{key}=null"
        for key in ("students", "student", "weights.distillation", "weights.entropy", "weights.student_features")
    ]
    words = [
        *BRIEF,
        *fixed,
        "space.method.weights.clustering=[0]",
        "space.augment.crop_area=null",
        "data.tasks=[2,2]",
        "data.per_class=60",
        "train.epochs=4",
    ]
    words += ["objective=newest_task/teacher", "prune.first_task=1", "scale.workers=2", "trials=2", "--json"]
    done = cli.run("tune", "digits", *words, preexec_fn=lambda: os.sched_setaffinity(0, two_cores))
    assert [trial["state"] for trial in json.loads(done.stdout)["trials"]] == ["complete", "pruned"]
    assert Counter(run.info.status for run in cli.mlflow_runs()) == {"FINISHED": 3, "KILLED": 1}


def test_an_error_that_will_recur_stops_the_search_with_its_cause_and_costs_no_trial(cli, tmp_path):
    (tmp_path / "my.py").write_text(f"""
import os, fbcc
@fbcc.loss("fussy")
def fussy(step):
    if step.features.shape[1] > 8 and not os.path.exists({str(tmp_path / "licence")!r}):
        raise OSError("no licence")
    return step.features.mean()
""")
    words = [
        "tune",
        "digits",
        *BRIEF,
        f"plugins={tmp_path}/my.py",
        "method.weights.fussy=0",
        "tracking.enabled=false",
        "name=s",
    ]
    stopped = cli.run(*words, "trials=40", status=1).stderr
    assert "Error: OSError: no licence\nThat would recur" in stopped and "lost" not in stopped
    assert {trial["state"] for trial in trial_files(cli, "s")} == {"running"} and len(trial_files(cli, "s")) <= 5
    (tmp_path / "licence").touch()
    assert {trial["state"] for trial in cli.json(*words, "trials=5")["trials"]} <= {"complete", "pruned"}
