"""The MLflow UI on a workspace."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.tracking.store import Store

HOST = "127.0.0.1"


def runs_link(store: Store, server: str, experiment: str | None) -> str:
    """A link to the runs table of `experiment`, or of the one with the newest run."""
    client = store.client
    identifiers = {found.name: found.experiment_id for found in client.search_experiments()}
    if experiment is not None and experiment not in identifiers:
        raise BadInput(f"there is no experiment {experiment!r}. Found: {', '.join(identifiers)}")
    newest = client.search_runs([identifiers[experiment]] if experiment else list(identifiers.values()), max_results=1)
    identifier = identifiers[experiment] if experiment else newest[0].info.experiment_id if newest else "0"
    # Without workflowType the UI opens on its pages for language models.
    return f"{server.rstrip('/')}/#/experiments/{identifier}/runs?workflowType=machine_learning"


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
