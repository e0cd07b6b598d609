"""The MLflow UI on a workspace."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any
from urllib.parse import quote, urlencode

from mlflow import MlflowClient
from mlflow.entities import Run

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.tracking import views
from fbcc.tracking.store import Store, search_all

HOST = "127.0.0.1"
KILL_WHEN_STDIN_CLOSES = ["sh", "-c", 'exec 3<&0; (read _ <&3; kill 0) & exec "$@"', "sh"]
"""A prefix for a command. It ends the command's process group when standard input closes, however the parent ends."""


def make_runs_link(store: Store, server: str, name: str | None) -> str:
    """Link to the search, study or run of this name. For an MLflow experiment or no name, link to its newest work."""
    client = store.client
    experiments = {experiment.name: experiment.experiment_id for experiment in search_all(client.search_experiments)}
    all_ids = list(experiments.values())
    query = {"workflowType": "machine_learning"}  # Otherwise the UI opens on its pages for language models.
    named = [id for title, id in experiments.items() if name == title or title.startswith(f"{name} on ")]
    can_filter = name and "'" not in name  # A quote would end the filter's string.
    if can_filter and (run := _find_newest(client, all_ids, f"attributes.run_name = '{name}'")):
        experiment_id = run.info.experiment_id
        query |= views.make_run_query(client, run)
    elif name and not named:
        raise BadInput(
            f"there is no search, study, run or experiment {name!r}. The experiments: {', '.join(experiments)}"
        )
    elif run := _find_newest(client, named if name else all_ids, "tags.`code.version` != ''"):
        experiment_id = run.info.experiment_id
        query |= views.make_ranking_query(client, run)
    else:
        experiment_id = named[0] if name else "0"
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?{urlencode(query, quote_via=quote)}"


def _find_newest(client: MlflowClient, experiment_ids: list[str], condition: str) -> Run | None:
    runs = client.search_runs(experiment_ids, condition, max_results=1)
    return runs[0] if runs else None


@contextmanager
def serve(store: Store, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run MLflow's server on loopback, and yield it once it answers."""
    if _is_listening(port):
        raise BadInput(f"port {port} is in use: choose another with --port")
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", HOST, "--port", str(port), "--artifacts-destination", (store.home / "artifacts").as_uri()]
    if metadata.entry_points(group="mlflow.app", name="fbcc"):  # A checkout that is not installed has none.
        command += ["--app-name", "fbcc"]
    # The address is no argument, because other users of the machine can read those.
    variables = {"MLFLOW_BACKEND_STORE_URI": store.address.whole, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment = os.environ | variables
    with tempfile.TemporaryFile("w+") as output:
        # The server starts children of its own; a process group lets all of them be ended together.
        options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "process_group": 0}
        with subprocess.Popen([*KILL_WHEN_STDIN_CLOSES, *command], env=environment, **options) as server:
            while not _is_listening(port):
                if server.poll() is not None:
                    output.seek(0)
                    raise RunFailed(f"the MLflow server did not start:\n{store.address.hide_in(output.read())[-2000:]}")
                time.sleep(0.2)
            yield server


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
