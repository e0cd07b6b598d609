import io
import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pandas as pd
import psutil
import pytest

from fbcc import ContinualClusterer, storage
from fbcc.training import checkpoints
from tests.support import ROOT, TINY, wait_for, write_pictures

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
LONG = [*TINY, "data.tasks=[2,2]", "train.epochs=25", "train.checkpoint_seconds=0", "scale.workers=2"]


def position(rig, name):
    return max((path.name for path in rig.stored(f"runs/{name}/checkpoints").glob("task-*")), default="")


def advance(rig, job, name):
    """Wait until training has moved on from where it stands."""
    start = position(rig, name)
    rig.until(job, lambda: position(rig, name) > start)


def runs_named(rig, name):
    return [run for run in rig.cli.mlflow_runs() if run.info.run_name == name]


def descendant(matches):
    return next(
        process for process in psutil.Process().children(recursive=True) if matches(" ".join(process.cmdline()))
    )


def test_an_elastic_run_goes_on_without_a_node_at_the_same_batch_size(rig):
    """First, because for three minutes after a job is killed Ray counts its cores as taken for elastic runs."""
    job = rig.submit("train", "digits", *LONG, "scale.min_workers=1", "name=elastic")
    advance(rig, job, "elastic")
    rig.kill_node()
    assert "A worker was lost" in rig.finish(job)
    history = checkpoints.newest(rig.stored("runs/elastic/checkpoints")).history
    assert Counter(getattr(event, "images", None) for event in history) == {32: 50, None: 2}


def test_a_run_survives_a_lost_worker_node_and_driver_and_a_stop_with_the_same_weights(rig):
    upload_is_right = "test -d fbcc/data -a -d tune/searches -a -d ablations/studies -a ! -e data -a ! -e fbcc-runs"
    rig.finish(rig.submit("train", "digits", *LONG, "name=unbroken", shell=upload_is_right))

    words = ["train", "digits", *LONG, "name=broken"]
    job = rig.submit(*words)
    advance(rig, job, "broken")
    descendant(lambda title: title.startswith("ray::RayTrainWorker")).kill()
    rig.until(job, lambda: "(1 of 10)" in rig.jobs.get_job_logs(job))
    advance(rig, job, "broken")
    rig.kill_node()
    rig.until(job, lambda: "Waiting for nodes: this needs 2 worker(s)" in rig.jobs.get_job_logs(job))
    rig.restore_nodes()
    advance(rig, job, "broken")
    psutil.Process(int(rig.jobs.get_job_info(job).driver_info.pid)).kill()
    rig.finish(job, "FAILED")

    job = rig.submit(*words)
    advance(rig, job, "broken")
    rig.jobs.stop_job(job)
    rig.finish(job, "STOPPED")
    assert [run.info.status for run in runs_named(rig, "broken")] == ["KILLED"]
    assert position(rig, "broken") < "task-0002-finished"

    rig.finish(rig.submit(*words))
    unbroken, broken = (
        json.loads(rig.stored(f"runs/{name}/model/model.json").read_bytes()) for name in ("unbroken", "broken")
    )
    assert broken["sha256"] == unbroken["sha256"]
    (run,) = runs_named(rig, "broken")
    assert run.info.status == "FINISHED"
    for metric, steps in (("loss/contrastive", 50), ("known/acc", 2)):
        history = rig.cli.mlflow.get_metric_history(run.info.run_id, metric)
        assert sorted(row.step for row in history) == list(range(1, steps + 1))
    assert ContinualClusterer.load(f"{rig.workspace}/runs/broken/model").clusters_per_task_ == [2, 2]


def test_a_search_and_a_study(rig, tmp_path):
    """Each is stopped once, and then submitted again. The search has a plug-in that only its upload holds."""
    search = ["tune", "digits", *TINY, "trials=3", "select.top=1", "select.seeds=1", "name=search"]
    search += ["plugins=[examples/loss.py]", "method.weights.spread=1"]
    study = ["ablate", "imbalance", *TINY, "data.per_class=60", "seeds=2", "name=study"]
    for kind, words in (("search", search), ("study", study)):

        def statuses(kind=kind):
            return {run.data.tags["kind"]: run.info.status for run in rig.cli.mlflow_runs() if kind in run.data.tags}

        job = rig.submit(*words)
        rig.until(job, lambda: statuses().keys() & {"trial", "seed"})
        rig.jobs.stop_job(job)
        rig.finish(job, "STOPPED")
        assert statuses()[kind] == "KILLED" and "RUNNING" not in statuses().values()
        rig.finish(rig.submit(*words))
    runs = [run for run in rig.cli.mlflow_runs() if "kind" in run.data.tags]
    assert (
        Counter(run.data.tags["kind"] for run in runs).items()
        >= {"search": 1, "trial": 3, "study": 1, "variant": 2, "seed": 4}.items()
    )
    assert {run.data.tags["state"] for run in runs} <= {"complete", "pruned"}
    assert list(rig.stored("searches/search/runs/trial-000/checkpoints").glob("task-0003-finished*"))
    assert "frozen-teacher" in rig.stored("studies/study/report.md").read_text()
    assert rig.cli.json("status", "study")["runs"] == {"total": 4, "complete": 4}
    assert rig.cli.json("clean")["bytes"] and not list(rig.stored("studies/study").glob("*/*/checkpoints/task-*"))
    assert rig.cli.json("best", "digits")["run_id"] in {run.info.run_id for run in runs}

    # The champion needs only the server: no folder of the search's, and no key to the bucket.
    load = "import mlflow, numpy; champion = mlflow.pyfunc.load_model('models:/digits@champion'); "
    load += "print(len(champion.predict(numpy.zeros((3, 8, 8)))))"
    bare = {name: value for name, value in rig.cli.env.items() if name.startswith(("MLFLOW", "PATH", "AWS_EC2"))}
    assert (
        subprocess.check_output([sys.executable, "-c", load], env=bare | {"HOME": str(tmp_path)}, cwd=tmp_path).strip()
        == b"3"
    )


def test_the_doctor_tries_the_cluster_through_a_job(rig):
    told = rig.finish(rig.submit("doctor"))
    assert [line.split()[1] for line in told.splitlines() if line.startswith("ok ")] == [
        "storage:",
        "mlflow:",
        "data:",
        "device",
        "workers:",
    ]
    assert told.count("the CPU of") == 3


def test_a_job_keeps_nothing_in_its_working_directory(rig):
    rig.finish(
        rig.submit(
            "train", "digits", *TINY, "scale.workers=0", "tracking.enabled=false", "name=kept", FBCC_WORKSPACE="here"
        )
    )
    assert (rig.folder / "here/runs/kept/model/model.json").exists()


def test_what_can_never_work_is_refused_before_training(rig, cli):
    assert "at its largest, has room for 2" in rig.cli.run("train", "digits", "scale.workers=3", status=2).stderr
    cli.env["RAY_ADDRESS"] = rig.cluster.address
    assert "only one can use the tracking store" in cli.run("tune", "digits", status=2).stderr


def test_a_request_within_the_autoscalers_cap_waits_and_says_for_what(rig, tmp_path):
    shutil.copy(ROOT / "cluster.yaml", tmp_path / "ray_bootstrap_config.yaml")
    environment = rig.cli.env | {"HOME": str(tmp_path)}
    process = rig.cli.start("train", "digits", "scale.workers=4", "tracking.enabled=false", env=environment)
    try:
        wait_for(lambda: "this needs 4 worker(s) with 1 core(s) and 1 GPU" in process.stderr.readline(), process)
    finally:
        process.kill()
        process.communicate()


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
        return subprocess.run(command, env=rig.cli.env, capture_output=True, text=True, timeout=300)

    done = run("data.name=folder", f"data.path={private}/images", "data.clusters=2")
    assert done.returncode == 0, done.stderr
    assert not hidden.exists() and not list(private.iterdir())
    refused = run("--workspace", private)
    assert refused.returncode == 2 and "cannot see the workspace" in refused.stderr


def test_images_in_s3_are_learned_and_predicted_across_the_nodes(rig, tmp_path, weights_file):
    for file in write_pictures(tmp_path / "photos", range(3), 50).iterdir():
        storage.write(rig.stored(f"my photos/{file.name}"), file.read_bytes())
    photos, model, table = (str(rig.stored(name)) for name in ("my photos", "photo-model", "found.parquet"))
    teacher = {
        "teacher.arch": "test_resnet",
        "teacher.pretrained": weights_file,
        "teacher.input_size": 32,
        "data.size": 64,
    }
    rig.cli.run("learn", model, photos, "scale.workers=2", *(f"{key}={value}" for key, value in teacher.items()))
    rig.finish(rig.submit("predict", model, photos, "scale.workers=2", "--out", table))
    found = pd.read_parquet(io.BytesIO(rig.stored("found.parquet").read_bytes()))
    assert found.path[0] == f"{photos}/0-000.png"
    assert found.cluster.tolist() == ContinualClusterer(settings=teacher).fit_predict(tmp_path / "photos").tolist()
