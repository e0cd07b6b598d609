"""Jobs on a cluster of two nodes, with their workspace in S3 and MLflow on PostgreSQL."""

import io
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil
import pytest

from fbcc import ContinualClusterer, storage
from tests.cluster.gate import PLUGIN, Gate, gated
from tests.cluster.servers import stored
from tests.forks import ROOT
from tests.planted import write_pictures
from tests.support import LOCAL, TINY

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

EPOCHS = 4
TWO_WORKERS = ["train", "digits", *TINY, "data.tasks=[2,2]", f"train.epochs={EPOCHS}", "scale.workers=2"]
TWO_WORKERS += ["train.checkpoint_seconds=0"]
UPLOADED = gated(PLUGIN.name)
"""The plug-in by a name that only the job's upload holds."""


def checkpoint(name, *, task, epoch):
    return stored(f"runs/{name}/checkpoints/task-{task:04d}-epoch-{epoch:06d}*")


def weights(name):
    (file,) = stored(f"runs/{name}/model").glob("weights-*")
    return file.read_bytes()


def runs_named(rig, name):
    return [run for run in rig.cli.mlflow_runs() if run.info.run_name == name]


def runs_of(rig, kind):
    """The MLflow runs of the search named "search" or the study named "study", its own included."""
    return [run for run in rig.cli.mlflow_runs() if run.data.tags.get(kind) == kind]


def test_an_elastic_run_goes_on_without_a_node_at_the_same_batch_size_and_can_be_stopped(rig, gate):
    """It comes first, because for three minutes after a job is killed Ray counts its cores as taken for such runs."""
    words = [*TWO_WORKERS, *UPLOADED, "name=elastic"]
    gate.close_at(checkpoint("elastic", task=1, epoch=1))
    job = rig.submit(*words, "scale.min_workers=1", **gate.variables)
    before = rig.until(job, gate.held)
    rig.kill_node()
    rig.until_logged(job, "A worker was lost")
    gate.close_at(checkpoint("elastic", task=2, epoch=1))
    after = rig.until(job, gate.held)
    assert [(held["workers"], held["batch"]) for held in (before, after)] == [(2, 16), (1, 16)]

    rig.jobs.stop_job(job)
    rig.finish(job, "STOPPED")
    assert [run.info.status for run in runs_named(rig, "elastic")] == ["KILLED"]
    gate.open()
    rig.restore_nodes()
    rig.finish(rig.submit(*words, **gate.variables))
    assert [run.info.status for run in runs_named(rig, "elastic")] == ["FINISHED"]


@pytest.mark.ci
def test_a_run_that_loses_a_worker_a_node_and_its_driver_ends_with_the_same_weights(rig, gate):
    rig.cli.run(*TWO_WORKERS, *gated(), "name=unbroken")

    words = [*TWO_WORKERS, *UPLOADED, "name=broken"]
    gate.close_at(checkpoint("broken", task=1, epoch=2))
    job = rig.submit(*words, **gate.variables)
    worker = rig.until(job, gate.held)
    upload = Path(worker["package"]).parents[1]
    assert upload != ROOT
    assert all((upload / name).is_dir() for name in ("fbcc/data", "tune/searches", "ablations/studies"))
    assert not any((upload / name).exists() for name in ("data", "fbcc-runs"))

    psutil.Process(worker["pid"]).kill()
    rig.until_logged(job, "Resuming from the last checkpoint (1 of 10)")
    gate.close_at(checkpoint("broken", task=2, epoch=1))
    rig.until(job, gate.held)

    rig.kill_node()
    rig.until_logged(job, "Resuming from the last checkpoint (2 of 10)")
    gate.close_at(checkpoint("broken", task=2, epoch=3))
    rig.restore_nodes()
    rig.until(job, gate.held)

    psutil.Process(int(rig.jobs.get_job_info(job).driver_info.pid)).kill()
    rig.finish(job, "FAILED")
    # A run that began again, instead of resuming, would stop here for good.
    gate.close_at(checkpoint("broken", task=1, epoch=1))
    job = rig.submit(*words, **gate.variables)
    rig.until(job, lambda: gate.held() or rig.has_ended(job))
    assert not gate.held()
    rig.finish(job)

    assert weights("broken") == weights("unbroken")
    assert ContinualClusterer.load(str(stored("runs/broken/model"))).clusters_per_task_ == [2, 2]
    (run,) = runs_named(rig, "broken")
    assert run.info.status == "FINISHED"
    for metric, steps in (("loss/contrastive", 2 * EPOCHS), ("known/acc", 2)):
        history = rig.cli.mlflow.get_metric_history(run.info.run_id, metric)
        assert sorted(row.step for row in history) == list(range(1, steps + 1))


@pytest.mark.ci
def test_a_search_and_a_study_are_stopped_and_resume(rig, tmp_path):
    """They go side by side, on a node each. Each is stopped while its second run trains."""
    common = [*TINY, *UPLOADED, "method.assignment=heads", "method.student=tiny", "scale.parallel=1"]
    selection = ["select.top=1", "select.seeds=1", "select.rounds=1", "select.floor=false"]
    commands = {
        "search": ["tune", "digits", *common, "trials=3", *selection, "name=search"],
        "study": ["ablate", "imbalance", *common, "data.per_class=60", "seeds=1", "name=study"],
    }
    folders = {"search": stored("searches/search"), "study": stored("studies/study")}
    gates = {kind: Gate(tmp_path / kind) for kind in commands}

    def submit():
        return {kind: rig.submit(*words, **gates[kind].variables) for kind, words in commands.items()}

    def results(kind):
        """Without the id in MLflow, which a short run gets only after it has ended."""
        records = {str(file): storage.read_record(file) for file in folders[kind].glob("*/*/result.json")}
        return {name: record | {"run_id": None} for name, record in records.items()}

    gates["search"].close_at(folders["search"] / "runs/trial-001/checkpoints/task-*")
    gates["study"].close_at(folders["study"] / "*/*/result.json")
    jobs = submit()
    finished_before = {}
    for kind, job in jobs.items():
        rig.until(job, gates[kind].held)
        rig.jobs.stop_job(job)
        rig.finish(job, "STOPPED")
        statuses = [(run.data.tags["kind"], run.info.status) for run in runs_of(rig, kind)]
        assert (kind, "KILLED") in statuses and "RUNNING" not in {status for _, status in statuses}
        finished_before[kind] = results(kind)
        assert len(finished_before[kind]) == 1

    for gate in gates.values():
        gate.open()
    for kind, job in submit().items():
        rig.finish(job)
        finished = results(kind)
        assert finished_before[kind].keys() < finished.keys()
        for name, record in finished_before[kind].items():
            assert finished[name] == record
    runs = runs_of(rig, "search") + runs_of(rig, "study")
    kinds = Counter(run.data.tags["kind"] for run in runs)
    assert kinds.items() >= {"search": 1, "trial": 3, "study": 1, "variant": 2, "seed": 2}.items()
    assert {run.data.tags["state"] for run in runs} <= {"complete", "pruned"}
    assert list(stored("searches/search/runs/trial-000/checkpoints").glob("task-0003-finished*"))
    assert "frozen-teacher" in stored("studies/study/report.md").read_text()
    assert rig.cli.json("status", "study")["runs"] == {"total": 2, "complete": 2}
    assert rig.cli.json("clean")["bytes"] and not list(folders["study"].glob("*/*/checkpoints/task-*"))
    assert rig.cli.json("best", "digits")["run_id"] in {run.info.run_id for run in runs}

    # The champion needs only the server: no folder of the search's, and no key to the bucket.
    load = "import mlflow, numpy; champion = mlflow.pyfunc.load_model('models:/digits@champion'); "
    load += "print(len(champion.predict(numpy.zeros((3, 8, 8)))))"
    kept = ("MLFLOW", "PATH", "PYTHONPATH", "AWS_EC2")
    bare = {name: value for name, value in rig.cli.env.items() if name.startswith(kept)} | {"HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", load], env=bare, cwd=tmp_path, text=True).strip() == "3"

    assert rig.cli.json("inspect", "search")["clusters"]
    assert "registered model digits needs" in rig.cli.run("rm", "search", "--yes", status=2).stderr
    stored("studies/study/notes.txt").write_text("mine")
    rig.cli.run("rm", "study", "--yes")
    assert [file.name for file in folders["study"].rglob("*")] == ["notes.txt"] and not runs_of(rig, "study")


def test_a_request_beyond_the_living_nodes_waits_and_says_for_what(rig):
    job = rig.submit("train", "digits", *TINY, "scale.workers=3", "tracking.enabled=false")
    rig.until_logged(job, "this needs 3 workers with 1 core, and the cluster now has room for 2")
    rig.jobs.stop_job(job)
    rig.finish(job, "STOPPED")


def test_the_doctor_tries_the_cluster_through_a_job(rig):
    log = rig.finish(rig.submit("doctor"))
    passed = [line.split()[1] for line in log.splitlines() if line.startswith("ok ")]
    assert passed == ["storage:", "mlflow:", "data:", "device", "workers:"]
    assert log.count("the CPU of") == 3


def test_a_search_of_a_users_variant_on_an_uploaded_table(rig):
    pictures = sorted(write_pictures(rig.checkout / "pictures", range(4)).iterdir())
    rows = [f"pictures/{file.name},{file.name[0]},{int(file.name[0]) // 2}" for file in pictures]
    (rig.checkout / "list.csv").write_text("\n".join(["path,label,task", *rows]))
    words = ["plugins=[examples/ema.py]", "method.name=ema", "data.name=folder", "data.path=list.csv", "train.epochs=1"]
    selection = [
        "trials=3",
        "select.top=1",
        "select.seeds=2",
        "select.rounds=1",
        "select.floor=false",
        "scoring.spectral=false",
    ]
    rig.finish(rig.submit("tune", "digits", *words, *selection, "name=variant"))
    summary = storage.read_record(stored("searches/variant/result.json"))
    assert {trial["state"] for trial in summary["trials"]} == {"complete"}
    assert summary["best"]["config"]["method"]["name"] == "ema"
    assert summary["best"]["config"]["data"]["tasks"] == "column"
    assert len(list(stored("searches/variant/inputs/data/pictures").iterdir())) == len(pictures)


def test_a_job_keeps_nothing_in_its_working_directory_and_says_how_to_reach_its_work(rig):
    log = rig.finish(rig.submit("train", "digits", *TINY, *LOCAL, "name=kept", FBCC_WORKSPACE="here"))
    assert rig.cli.json(*re.search(r"  fbcc (status .*)", log)[1].split())["state"] == "complete"
    assert (rig.home / "here/runs/kept/model/model.json").exists()


def test_data_that_only_the_driver_sees_trains_but_such_a_workspace_is_refused(rig, tmp_path):
    if os.geteuid() or not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs permission to make a mount namespace")
    hidden, private = write_pictures(tmp_path / "hidden", [0, 1]), tmp_path / "private"
    private.mkdir()

    def run(*words):
        script = ["sh", "-c", 'mount -t tmpfs none "$1" && mv "$2" "$1/images" 2>/dev/null; shift 2; exec "$@"', "sh"]
        command = [
            "unshare",
            "--mount",
            *script,
            private,
            hidden,
            *rig.cli.command("train", "digits", "train.epochs=1", *words),
        ]
        return subprocess.run(command, env=rig.cli.env, capture_output=True, text=True, timeout=600)

    done = run("data.name=folder", f"data.path={private}/images", "data.clusters=2")
    assert done.returncode == 0, done.stderr
    assert not hidden.exists() and not list(private.iterdir())
    refused = run("--workspace", private)
    assert refused.returncode == 2 and "cannot see the workspace" in refused.stderr


def test_images_in_s3_are_learned_and_predicted_across_the_nodes(rig, tmp_path, weights_file):
    for file in write_pictures(tmp_path / "photos", range(3), 50).iterdir():
        stored(f"my photos/{file.name}").write_bytes(file.read_bytes())
    photos, model, table = (str(stored(name)) for name in ("my photos", "photo-model", "predicted.parquet"))
    teacher = {
        "teacher.arch": "test_resnet",
        "teacher.pretrained": weights_file,
        "teacher.input_size": 32,
        "data.size": 64,
    }
    rig.cli.run("learn", model, photos, "scale.workers=2", *(f"{key}={value}" for key, value in teacher.items()))
    rig.finish(rig.submit("predict", model, photos, "scale.workers=2", "--out", table))
    predicted = pd.read_parquet(io.BytesIO(stored("predicted.parquet").read_bytes()))
    assert predicted.path[0] == f"{photos}/0-000.png"
    expected = ContinualClusterer(settings=teacher).fit_predict(tmp_path / "photos")
    assert predicted.cluster.tolist() == expected.tolist()
