"""The command line as a user calls it, and waiting for processes and servers."""

import json
import os
import runpy
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tests.forks import ROOT, Fork

BIN = Path(sys.executable).parent
PATH = f"{BIN}{os.pathsep}{os.environ['PATH']}"


def run_fbcc(words):
    """What `python -m fbcc` does."""
    sys.argv = ["fbcc", *words]
    runpy.run_module("fbcc", run_name="__main__")


class Cli:
    """The command line. Commands run in forks, unless a test about starting up asks for a `new_process`."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.env = os.environ | {"FBCC_WORKSPACE": str(workspace), "PYTHONPATH": str(ROOT)}

    def command(self, *words):
        return [sys.executable, "-m", "fbcc", *map(str, words)]

    def start(self, *words, new_process=False, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": self.env} | options
        if new_process:
            return subprocess.Popen(self.command(*words), start_new_session=True, **options)
        return Fork(partial(run_fbcc, list(map(str, words))), **options)

    def run(self, *words, status=0, **options):
        """Expects the exit status `status`, or any if that is None."""
        return completed(self.start(*words, **options), status)

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def python(self, program, status=0, **options):
        """Runs the text of a Python program."""
        return completed(Fork(lambda: exec(program, {"__name__": "__main__"}), env=self.env, **options), status)

    @property
    def mlflow(self):
        from mlflow import MlflowClient  # Here, because the GPU tests run on hosts without MLflow.

        uri = self.env.get("MLFLOW_TRACKING_URI", f"sqlite:///{self.workspace}/mlflow.db")
        return MlflowClient(uri, uri)

    def mlflow_runs(self):
        return self.mlflow.search_runs([experiment.experiment_id for experiment in self.mlflow.search_experiments()])


def completed(process, status=0):
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    assert status in (None, process.returncode), f"exit status {process.returncode}\n{(stderr or stdout)[-4000:]}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_for(condition, process=None, seconds=600, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
