"""Faults of the tracking server and of storage, and of the process that writes to them."""

import json
import os
import resource
import signal

import psutil
import pytest

from fbcc.training import checkpoints
from tests.cluster.servers import MlflowServer
from tests.support import LOCAL, TINY, train, wait_for, weights

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
STEADY = [*TINY, "train.epochs=40", "train.checkpoint_seconds=0"]


def saved(cli, name):
    return sorted(path.name for path in (cli.workspace / "runs" / name).glob("checkpoints/task-*"))


def test_training_outlasts_mlflow_and_the_full_matrix_arrives(cli, tmp_path):
    server = MlflowServer(tmp_path / "mlflow")
    server.start()
    cli.env["MLFLOW_TRACKING_URI"] = server.uri
    words = ["train", "digits", *STEADY, "scale.workers=0", "name=one", "--json"]
    try:
        process = cli.start(*words)
        wait_for(lambda: (cli.workspace / "runs/one/mlflow.json").exists(), process)
        server.stop()
        out, errors = process.communicate(timeout=300)
        assert process.returncode == 0 and "running again under the same name" in errors
        server.start()
        assert "known/task_3" not in cli.mlflow_runs()[0].data.metrics
        cli.run(*words)
        (run,) = cli.mlflow_runs()
        matrix = json.loads(out)["scores"]["known"]["matrix"]
        for task in range(3):
            history = cli.mlflow.get_metric_history(run.info.run_id, f"known/task_{task + 1}")
            assert [row.value for row in history] == [row[task] for row in matrix[task:]]
        assert (
            run.info.status == "FINISHED" and len(cli.mlflow.get_metric_history(run.info.run_id, "loss/entropy")) == 120
        )
    finally:
        server.stop()


def test_ctrl_c_a_kill_while_saving_and_full_storage_lose_no_whole_checkpoint(cli, tmp_path):
    words, folder = ["train", "digits", *STEADY, "name=one"], cli.workspace / "runs/one"
    process = cli.start(*words, "scale.workers=0", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: saved(cli, "one") and (folder / "mlflow.json").exists(), process)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert [run.info.status for run in cli.mlflow_runs()] == ["KILLED"]

    process = cli.start(*words, *LOCAL)
    wait_for(lambda: list(folder.glob("checkpoints/.*.partial")), process, pause=0)
    process.kill()
    process.communicate()

    before = saved(cli, "one")
    full = cli.run(
        *words, *LOCAL, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
    )
    assert "cannot write a checkpoint" in full.stderr and "Traceback" not in full.stderr
    assert saved(cli, "one") == before and all(checkpoints.read(folder / "checkpoints" / name) for name in before)

    cli.run(*words, *LOCAL)
    train(tmp_path, "train.epochs=40")
    assert weights(folder) == weights(tmp_path) and not list(folder.glob("checkpoints/.*"))


def test_an_unwritable_workspace_is_refused(cli):
    done = cli.run("train", "digits", *LOCAL, "--workspace", "/proc/fbcc", status=2)
    assert "cannot write to /proc/fbcc" in done.stderr


def test_eight_runs_start_at_once_on_a_new_workspace(cli):
    processes = [
        cli.start("train", "digits", *TINY, "data.tasks=[2]", "method.assignment=heads", "scale.workers=0")
        for _ in range(8)
    ]
    assert [process.communicate(timeout=600)[1].count("MLflow") + process.returncode for process in processes] == [
        0
    ] * 8
    assert [(run.info.status, "known/acc" in run.data.metrics) for run in cli.mlflow_runs()] == [("FINISHED", True)] * 8


@pytest.mark.parametrize("words", [["tune", "digits"], ["ablate", "components"]], ids=["search", "study"])
def test_ctrl_c_ends_many_runs_and_leaves_none_running(cli, words):
    process = cli.start(*words, *STEADY, "name=one", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: list(cli.workspace.glob("*/one/*/*/checkpoints/task-*")), process)
    started = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "Traceback" not in errors, errors
    assert {run.info.status for run in cli.mlflow_runs()} == {"KILLED"}
    _, left = psutil.wait_procs(started, timeout=30)
    assert [each.cmdline() for each in left if each.status() != psutil.STATUS_ZOMBIE] == []
