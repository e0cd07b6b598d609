"""A command that loses the MLflow server, or its lock in S3. These need the servers, but no Ray."""

import json
import signal

import pytest

from tests.cluster.gate import Gate, gated
from tests.cluster.servers import WORKSPACE, stored
from tests.commands import Cli, completed, wait_for
from tests.support import LOCAL, TINY

pytestmark = [pytest.mark.slow, pytest.mark.cluster, pytest.mark.ci]


def test_training_outlasts_mlflow_and_the_full_matrix_arrives(cloud_cli, mlflow_server, gate):
    cli = cloud_cli
    cli.env |= gate.variables
    words = ["train", "digits", *TINY, *gated(), "train.epochs=20", "scale.workers=0", "name=outage", "--json"]

    def runs():
        return [run for run in cli.mlflow_runs() if run.info.run_name == "outage"]

    gate.close_at(stored("runs/outage/checkpoints/task-0001-finished*"))
    process = cli.start(*words)
    wait_for(lambda: gate.held() and any("known/task_1" in run.data.metrics for run in runs()), process, pause=0.5)
    mlflow_server.stop()
    try:
        gate.open()
        done = completed(process)
    finally:
        mlflow_server.start()
    assert "running again under the same name" in done.stderr
    assert "known/task_3" not in runs()[0].data.metrics

    cli.run(*words)
    (run,) = runs()
    assert run.info.status == "FINISHED"
    matrix = json.loads(done.stdout)["scores"]["known"]["matrix"]
    for task in range(3):
        history = cli.mlflow.get_metric_history(run.info.run_id, f"known/task_{task + 1}")
        assert [row.value for row in history] == [row[task] for row in matrix[task:]]
    assert len(cli.mlflow.get_metric_history(run.info.run_id, "loss/entropy")) == 60


def test_a_living_lock_holds_a_silent_one_expires_and_its_holder_writes_no_more(s3, tmp_path):
    words = ["train", "digits", *TINY, *LOCAL, *gated(), "name=twice"]
    folder, log = stored("runs/twice"), tmp_path / "first.log"

    def machine(name):
        """A command line and its gate, which share no folder with another's."""
        cli, gate = Cli(WORKSPACE), Gate(tmp_path / name)
        cli.env |= gate.variables | {"HOME": str(gate.folder), "TMPDIR": str(gate.folder)}
        return cli, gate

    def contents():
        return {str(file): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    first, gate = machine("first")
    second, _ = machine("second")
    gate.close_at(folder / "checkpoints/task-0001-finished*")
    with log.open("w") as errors:
        holder = first.start(*words, stderr=errors)
    try:
        wait_for(gate.held, holder)
        assert "another fbcc process is using it" in second.run(*words, status=2).stderr

        holder.send_signal(signal.SIGSTOP)  # As if its machine were cut off.
        second.run(*words)
        finished = contents()
        assert str(folder / "result.json") in finished and str(folder / ".lock") not in finished

        holder.send_signal(signal.SIGCONT)
        wait_for(lambda: "has lost its lock" in log.read_text(), holder)
        gate.open()
        assert holder.wait(timeout=600) == 1
    finally:
        holder.kill()
    assert "took over" in log.read_text() and "Traceback" not in log.read_text()
    assert contents() == finished


def test_a_lease_too_short_to_hold_is_refused(s3):
    cli = Cli(WORKSPACE)
    cli.env["FBCC_LEASE_SECONDS"] = "1"
    assert "FBCC_LEASE_SECONDS=1 must be" in cli.run("train", "digits", *TINY, *LOCAL, status=2).stderr
