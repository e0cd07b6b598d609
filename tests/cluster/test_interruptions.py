"""Interrupted and crowded commands on one machine. They are too slow for `make test`, but start no server."""

import os
import resource
import signal

import psutil
import pytest

from tests.cluster.gate import gated
from tests.commands import wait_for
from tests.support import LOCAL, TINY

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
STEADY = [*TINY, "train.checkpoint_seconds=0"]


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


def test_ctrl_c_a_kill_while_saving_and_full_storage_lose_no_whole_checkpoint(cli, gate):
    cli.env |= gate.variables
    words = ["train", "digits", *STEADY, *gated(), "train.epochs=20"]
    folder = cli.workspace / "runs/one"
    gate.close_at(folder / "checkpoints/task-*")
    process = cli.start(*words, "name=one", "scale.workers=0")
    wait_for(lambda: gate.held() and (folder / "mlflow.json").exists(), process)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert [run.info.status for run in cli.mlflow_runs()] == ["KILLED"]

    gate.open()
    process = cli.start(*words, "name=one", *LOCAL)
    wait_for(lambda: list(folder.glob("checkpoints/.*")), process, pause=0)
    process.kill()
    process.communicate()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))

    before = contents(folder, "checkpoints/task-*")
    full = cli.run(*words, "name=one", *LOCAL, status=1, preexec_fn=limit_file_size)
    assert "cannot write a checkpoint" in full.stderr and "Traceback" not in full.stderr
    assert before and contents(folder, "checkpoints/task-*") == before

    assert "damaged" not in cli.run(*words, "name=one", *LOCAL).stderr
    assert not list(folder.glob("checkpoints/.*"))
    cli.run(*words, "name=unbroken", *LOCAL)
    weights = contents(folder, "model/weights-*")
    assert weights and weights == contents(cli.workspace / "runs/unbroken", "model/weights-*")


def test_an_unwritable_workspace_is_refused(cli):
    done = cli.run("train", "digits", *LOCAL, "--workspace", "/proc/fbcc", status=2)
    assert "cannot write to /proc/fbcc" in done.stderr


def test_eight_runs_start_at_once_on_a_new_workspace(cli):
    words = ["train", "digits", *TINY, "data.tasks=[2]", "method.assignment=heads", "scale.workers=0"]
    for process in [cli.start(*words, new_process=True) for _ in range(8)]:
        _, errors = process.communicate(timeout=600)
        assert process.returncode == 0 and "MLflow" not in errors, errors
    assert [(run.info.status, "known/acc" in run.data.metrics) for run in cli.mlflow_runs()] == [("FINISHED", True)] * 8


@pytest.mark.parametrize("words", [["tune", "digits"], ["ablate", "components"]], ids=["search", "study"])
def test_ctrl_c_ends_many_runs_and_leaves_none_running(cli, gate, words):
    gate.close_at(cli.workspace / "*/one/*/*/checkpoints/task-*")
    process = cli.start(*words, *STEADY, *gated(), "name=one", env=cli.env | gate.variables)
    wait_for(gate.held, process)
    started = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
    errors = process.communicate(timeout=600)[1]
    assert process.returncode == 130 and "Traceback" not in errors, errors
    assert {run.info.status for run in cli.mlflow_runs()} == {"KILLED"}
    _, left = psutil.wait_procs(started, timeout=120)
    assert [child.cmdline() for child in left if child.status() != psutil.STATUS_ZOMBIE] == []
