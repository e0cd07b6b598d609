"""The servers and the cluster, each started only for the tests that ask for it, and then shared among them."""

import os
import tempfile

import pytest

from tests.cluster import servers
from tests.cluster.gate import Gate
from tests.cluster.rig import Rig
from tests.cluster.servers import WORKSPACE
from tests.commands import PATH, Cli, free_port
from tests.forks import ROOT

# With those of tests/conftest.py, these keep every process on this machine.
ON_LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
    "RES_OPTIONS": "attempts:0",  # torch's rendezvous looks its peers up in DNS. This sends no query.
}
TIMEOUTS = {
    "FBCC_LEASE_SECONDS": "8",
    "RAY_health_check_period_ms": "500",  # A killed node refuses at once, and a slow one still has 10 s to answer.
    "RAY_health_check_initial_delay_ms": "500",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "20",
    "RAY_JOB_STOP_WAIT_TIME_S": "120",  # Ray's 3 s between SIGTERM and SIGKILL are too few on a busy machine.
}
FRUGAL = {"RAY_worker_niceness": "0", "RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    """Starts S3, and sets the variables of a machine in the cloud. Gives that machine's home folder."""
    home, port = tmp_path_factory.mktemp("home"), free_port()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Keeps a Ray head from asking cloud metadata addresses.
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short_path,  # For Ray's sockets.
    ):
        variables = {
            "HOME": str(home),
            "PATH": PATH,
            "PYTHONPATH": str(ROOT),
            "RAY_TMPDIR": short_path,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        for name, value in (variables | ON_LOOPBACK | TIMEOUTS | FRUGAL).items():
            patch.setenv(name, value)
        with servers.seaweedfs(home, port):
            yield home


@pytest.fixture(scope="package")
def mlflow_server(s3):
    with servers.postgresql(s3) as database:
        server = servers.Mlflow(s3, database)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def cloud_cli(mlflow_server):
    """The command line, with its workspace in S3 and its runs on the MLflow server."""
    cli = Cli(WORKSPACE)
    cli.env["MLFLOW_TRACKING_URI"] = mlflow_server.uri
    return cli


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture(scope="module")
def running_rig(s3, mlflow_server):
    rig = Rig(s3, mlflow_server.uri)
    yield rig
    rig.cluster.shutdown()


@pytest.fixture
def rig(running_rig):
    running_rig.restore_nodes()
    yield running_rig
    running_rig.stop_jobs()  # Those of a failed test would hold the next one's cores.
