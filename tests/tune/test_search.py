"""Searches on real Ray and real MLflow."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import psutil
import pytest
import requests

import fbcc
from fbcc.storage import LOCK_FILE
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store
from tests.commands import PATH, Cli, completed, free_port, is_listening, wait_for
from tests.forks import ROOT
from tests.support import LOCAL, TINY

pytestmark = pytest.mark.slow
BRIEF = [*TINY, "scoring.spectral=false", "select.top=1", "select.seeds=1", "select.rounds=1", "select.floor=false"]


def trial_files(cli, name):
    return [json.loads(path.read_text()) for path in sorted((cli.workspace / "searches" / name).glob("trials/trial-*"))]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, shared_ray):
    """A search in which trials end in every way. The process of one is killed."""
    folder = tmp_path_factory.mktemp("search")
    (folder / "mixed.yaml").write_text("""
        base: digits
        trials: 12
        limits: {parameters/students: 200000}
        space:
          method.student: [small, small, tiny, mobilenet_v3_small]
          method.weights.entropy: [1, 2, 0.5, 1e39]
          method.lr.student: {log: [1e-4, 1e-2]}
    """)
    cli = Cli(folder / "workspace")
    cli.env |= shared_ray
    words = [*BRIEF, "select.seeds=2", "scale.retries=0", "data.per_class=60", "name=s", "--json"]
    process = cli.start("tune", folder / "mixed.yaml", *words)

    def training_a_later_trial():
        later = str(cli.workspace / "searches/s/runs/trial-")
        for worker in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                locks = [file.path for file in worker.open_files() if file.path.endswith(LOCK_FILE)]
                if any(lock.startswith(later) and "trial-000" not in lock for lock in locks):
                    return worker

    wait_for(training_a_later_trial, process).kill()
    result = json.loads(completed(process).stdout)
    return SimpleNamespace(cli=cli, result=result, runs={run.info.run_id: run for run in cli.mlflow_runs()})


@pytest.mark.parametrize(
    "ending",
    ["pruned: ASHA", "failed: the entropy loss", "failed: its process was lost", "rejected: parameters/students"],
)
def test_a_trial_that_ends_early_says_why_and_does_not_end_the_search(mixed, ending):
    assert any(f"{trial['state']}: {trial['reason']}".startswith(ending) for trial in mixed.result["trials"])
    assert len(mixed.result["trials"]) == 12


def test_only_a_complete_trial_has_a_value_and_can_win(mixed):
    trials = mixed.result["trials"]
    assert all((trial["value"] is not None) == (trial["state"] == "complete") for trial in trials)
    assert trials[mixed.result["best"]["trial"]]["state"] == "complete"


def test_the_first_trial_is_the_base_preset(mixed):
    base = mixed.result["trials"][0]
    assert (base["state"], base["config"]["method"]["student"]) == ("complete", "small")


def test_the_candidates_are_rerun_on_fresh_seeds_and_reported_on_reserved_images(mixed):
    seeds = Counter(run.data.params["seed"] for run in mixed.runs.values() if run.data.tags["kind"] == "rerun")
    assert seeds == {"1": 2, "2": 2}
    assert mixed.result["best"]["reported_on"] == "reserved/global/acc"


def test_mlflow_has_each_trial_closed_under_the_search_with_its_state(mixed):
    assert "RUNNING" not in {run.info.status for run in mixed.runs.values()}
    for trial in (trial for trial in mixed.result["trials"] if trial["state"] != "rejected"):
        tags = mixed.runs[trial["run_id"]].data.tags
        assert (tags["state"], tags["mlflow.parentRunId"]) == (trial["state"], mixed.result["run_id"])


def test_mlflow_tells_a_pruned_trial_from_a_failed_one(mixed):
    for trial in (trial for trial in mixed.result["trials"] if trial["state"] in ("pruned", "failed")):
        info = mixed.runs[trial["run_id"]].info
        is_pruned = trial["state"] == "pruned"
        assert (info.status, info.run_name.endswith("(pruned)")) == ("FINISHED" if is_pruned else "FAILED", is_pruned)


def test_mlflow_ranks_complete_trials_first(mixed):
    experiment = mixed.runs[mixed.result["run_id"]].info.experiment_id
    ranking = mixed.cli.mlflow.search_runs([experiment], "tags.kind = 'trial'", order_by=["metrics.`global/acc` DESC"])
    complete = [run.data.tags["state"] == "complete" for run in ranking]
    assert complete == sorted(complete, reverse=True) and not complete[-1]


def test_the_searchs_own_run_states_the_winner_and_holds_the_files(mixed):
    parent = mixed.runs[mixed.result["run_id"]].data
    assert parent.tags["best.method.student"] == mixed.result["best"]["config"]["method"]["student"]
    assert "method.student" not in parent.params and "fresh seed" in parent.tags["mlflow.note.content"]
    artifacts = {artifact.path for artifact in mixed.cli.mlflow.list_artifacts(mixed.result["run_id"])}
    assert {"history.png", "best.yaml"} <= artifacts
    assert ("importances.png" in artifacts) == bool(mixed.result["importance"])


def test_the_report_names_its_base_and_data_and_says_what_to_run_next(mixed):
    page = Path(mixed.result["report"]).read_text()
    assert "The base preset is digits, on the data set digits" in page and "fbcc ablate components base=" in page
    assert all(f"{trial['chosen']['method.lr.student']:.3g}" in page for trial in mixed.result["trials"])


def test_the_lines_on_the_champions_page_predict_and_serve(mixed, tmp_path):
    page = mixed.cli.mlflow.get_model_version_by_alias("mixed", "champion").description
    settings, python, server = map(textwrap.dedent, re.findall(r"(?m)(?:^    .*\n)+", page))
    assert f"method.student={mixed.result['best']['config']['method']['student']}" in settings
    assert "(#/models/mixed/versions/1)" in mixed.runs[mixed.result["run_id"]].data.tags["mlflow.note.content"]

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PATH": PATH, "PYTHONPATH": str(ROOT)}, "text": True}
    port, outputs = free_port(), {"task", "cluster", "confidence", "unfamiliar", "name"}
    with subprocess.Popen(f"{server.strip()} --port {port}", shell=True, process_group=0, **elsewhere) as serving:
        try:
            printed = subprocess.run([sys.executable, "-c", python], capture_output=True, check=True, **elsewhere)
            wait_for(lambda: is_listening(port), serving, pause=0.5)
            with requests.Session() as session:
                session.trust_env = False
                answer = session.post(f"http://127.0.0.1:{port}/invocations", json={"inputs": [[[0] * 8] * 8] * 2})
        finally:
            os.killpg(serving.pid, signal.SIGTERM)
    assert set(printed.stdout.splitlines()[0].split()) == outputs
    assert [set(row) for row in answer.json()["predictions"]] == [outputs] * 2
    assert all(f"`{name}`" in page for name in outputs)


def test_the_status_and_the_table_of_results_agree_with_the_search(mixed):
    states = [trial["state"] for trial in mixed.result["trials"]]
    table = fbcc.results(mixed.cli.workspace)
    assert list(table.query("kind == 'trial'").state) == states
    assert Counter(table.query("kind == 'rerun'").trial)[0] == 2
    assert mixed.cli.json("status", "s")["runs"] == {"total": 16, **Counter(states + ["complete"] * 4)}


def test_the_champion_is_served_after_the_workspace_has_moved(mixed, tmp_path):
    cli, best = Cli(mixed.cli.workspace.rename(tmp_path / "moved")), mixed.result["best"]
    try:
        copy = Cli(shutil.copytree(cli.workspace, tmp_path / "copy"))
        assert copy.json("best", "mixed")["run_id"] == best["run_id"]
        champion = Store.for_workspace(Workspace(copy.workspace)).client.get_model_version_by_alias("mixed", "champion")
        served = mlflow.pyfunc.load_model(champion.source)
    finally:
        cli.workspace.rename(mixed.cli.workspace)
    assert champion.run_id == best["run_id"] and "0 for black" in champion.description
    assert len(served.predict(np.zeros((3, 8, 8), np.uint8))) == 3
    assert set(served.metadata.signature.outputs.input_names()) <= set(served.predict(served.input_example))


def test_the_printed_config_trains_the_winner(mixed, cli, tmp_path):
    (tmp_path / "best.yaml").write_text(mixed.cli.run("best", "mixed").stdout)
    trained = cli.json("train", tmp_path / "best.yaml", *LOCAL)
    assert trained["config"]["method"] == mixed.result["best"]["config"]["method"]


def test_the_printed_config_keeps_to_a_budget_of_parameters(mixed, cli, tmp_path):
    fewest = mixed.result["trade_off"][0]["parameters"]
    (tmp_path / "small.yaml").write_text(mixed.cli.run("best", "mixed", "--max-parameters", fewest).stdout)
    assert cli.json("train", tmp_path / "small.yaml", *LOCAL)["parameters"]["total"] == fewest


@pytest.mark.cluster
def test_a_killed_search_resumes_and_then_extends(cli, shared_ray):
    words = ["tune", "digits", *BRIEF, "objective=[heads/known,parameters]", "name=s"]
    with_its_own_ray = {name: value for name, value in cli.env.items() if name not in shared_ray}
    process = cli.start(*words, "trials=5", env=with_its_own_ray)
    wait_for(lambda: sum(trial["state"] == "complete" for trial in trial_files(cli, "s")) >= 2, process)
    for victim in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    process.communicate()
    before = trial_files(cli, "s")
    assert "train.epochs was 2, now 3" in cli.run(*words, "trials=5", "train.epochs=3", status=2).stderr
    for count in (5, 6):
        result = cli.json(*words, f"trials={count}")
        after = trial_files(cli, "s")
        assert [trial["state"] for trial in after] == ["complete"] * count
        for old, new in zip(before, after, strict=False):  # A trial's id in MLflow may come after its end.
            kept = ("chosen", "values", "early", "seconds") if old["state"] == "complete" else ("chosen",)
            assert [old[key] for key in kept] == [new[key] for key in kept]
        assert len({json.dumps(trial["chosen"]) for trial in after}) == count
        before = after
    runs = cli.mlflow_runs()
    assert Counter(run.data.tags["kind"] for run in runs).items() >= {"search": 1, "trial": 6}.items()
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert result["pareto"] and "pareto.png" in {each.path for each in cli.mlflow.list_artifacts(result["run_id"])}


@pytest.mark.cluster
def test_two_worker_trials_run_on_two_cores_and_a_stopped_one_frees_them(cli, shared_ray):
    """The second trial's head is never trained, so ASHA stops it. The rerun then needs both cores again."""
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
    done = cli.run("tune", "digits", *words)
    assert [trial["state"] for trial in json.loads(done.stdout)["trials"]] == ["complete", "pruned"]
    assert Counter(run.info.status for run in cli.mlflow_runs()) == {"FINISHED": 4}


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
        *LOCAL,
        "name=s",
    ]
    stopped = cli.run(*words, "trials=40", status=1).stderr
    assert "Error: OSError: no licence\nThat would recur" in stopped and "lost" not in stopped
    assert {trial["state"] for trial in trial_files(cli, "s")} == {"running"} and len(trial_files(cli, "s")) == 3
    failures = [failure["name"] for failure in cli.json("status", "s")["failures"]]
    assert list(fbcc.results(cli.workspace).query("state == 'failed'").name) == failures and len(failures) == 3
    assert "It stopped because: OSError: no licence" in (cli.workspace / "searches/s/report.html").read_text()
    (tmp_path / "licence").touch()
    assert {trial["state"] for trial in cli.json(*words, "trials=5")["trials"]} <= {"complete", "pruned"}
