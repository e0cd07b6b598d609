"""The MLflow UI on a workspace."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlencode

from mlflow.entities import Run

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.tracking.store import Store
from fbcc.training.results import sign

HOST = "127.0.0.1"


def runs_link(store: Store, server: str, name: str | None) -> str:
    """A link to the search or study of this name, ready to compare; or to a run, an experiment, or the newest one."""
    client = store.client
    experiments = {found.name: found.experiment_id for found in client.search_experiments()}
    # Without workflowType the UI opens on its pages for language models.
    view = {"workflowType": "machine_learning"}
    named = (
        name
        and "'" not in name
        and client.search_runs(list(experiments.values()), f"attributes.run_name = '{name}'", max_results=1)
    )
    if named:
        experiment = named[0].info.experiment_id
        view |= _comparing(store, named[0])
    elif name is None:
        newest = client.search_runs(list(experiments.values()), max_results=1)
        experiment = newest[0].info.experiment_id if newest else "0"
    elif not (experiment := experiments.get(name, "")):
        raise BadInput(
            f"there is no search, study, run or experiment {name!r}. The experiments: {', '.join(experiments)}"
        )
    return f"{server.rstrip('/')}/#/experiments/{experiment}/runs?{urlencode(view, quote_via=quote)}"


def _comparing(store: Store, run: Run) -> dict[str, str]:
    """Its variants or trials, best first, with the settings in which they differ as columns."""
    kind, tags = run.data.tags.get("kind"), run.data.tags
    if kind not in ("search", "study"):
        return {"searchFilter": f"attributes.run_id = '{run.info.run_id}'"}
    members = "trial" if kind == "search" else "variant"
    view: dict[str, Any] = {"searchFilter": f"tags.{kind} = '{tags[kind]}' and tags.kind = '{members}'"}
    if not (metric := tags.get("metric")):  # Release 0.1 did not record it.
        return view
    # An address cannot choose columns, but it can name a view that is kept in the experiment, as Share does.
    columns = [f"metrics.`{metric}`", *(f"params.`{key}`" for key in tags["varied"].split())]
    view |= {"orderByKey": columns[0], "orderByAsc": sign(metric) < 0, "selectedColumns": columns}
    store.client.set_experiment_tag(
        run.info.experiment_id, f"mlflow.sharedViewState.{run.info.run_id}", json.dumps(view)
    )
    return {"viewStateShareKey": run.info.run_id}


@contextmanager
def serving(store: Store, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """MLflow's server on loopback, already answering."""
    if _listening(port):
        raise BadInput(f"port {port} is in use: choose another with --port")
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store.uri, "--workers", "1"]
    command += ["--host", HOST, "--port", str(port), "--artifacts-destination", (store.home / "artifacts").as_uri()]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile("w+") as output:
        # The server starts children of its own; a process group lets all of them be ended together.
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output, process_group=0)
        try:
            while not _listening(port):
                if server.poll() is not None:
                    output.seek(0)
                    raise RunFailed(f"the MLflow server did not start:\n{output.read()[-2000:]}")
                time.sleep(0.2)
            yield server
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGTERM)
                server.wait()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
