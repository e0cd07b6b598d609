"""Real servers on loopback, for one test session. `make servers` installs PostgreSQL and SeaweedFS."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import psutil
import psycopg
import pytest
import yaml

from fbcc.tracking import ui
from fbcc.tracking.store import Store
from tests.support import BIN, PATH, ROOT, free_port, wait_for


def program(name):
    return shutil.which(name, path=f"{BIN.parent}/servers/bin:{PATH}") or pytest.skip(f"needs {name}: make servers")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def works(attempt):
    with suppress(Exception):
        return attempt() or True


@contextmanager
def running(command, log, **options):
    """Afterwards, it and everything that it started is ended."""
    with log.open("ab") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


@contextmanager
def postgresql(folder):
    """Yields its URI, as a user would write it."""
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        create = [program("initdb"), "--no-sync", "--auth=trust", "--username=fbcc", "--encoding=UTF8", data]
        subprocess.run(create, user=user, cwd=data, check=True, capture_output=True)
        command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with running(command, folder / "postgres.log", user=user, cwd=data) as server:
            uri = f"postgresql://fbcc@127.0.0.1:{port}/postgres"
            wait_for(lambda: works(lambda: psycopg.connect(uri).close()), server)
            yield uri
            server.send_signal(signal.SIGINT)
            server.wait()


@contextmanager
def seaweedfs(folder, port, bucket):
    """The caller has put its address and keys in the AWS_* variables."""
    (data := folder / "s3").mkdir()
    command = [program("weed"), "server", "-s3", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40", "-s3.port.iceberg=0"]
    command += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}"]
    command += [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    with running(command, folder / "weed.log", cwd=data) as server:
        wait_for(lambda: listening(port), server)
        client = boto3.client("s3")
        wait_for(lambda: works(lambda: client.create_bucket(Bucket=bucket)), server, pause=0.5)
        wait_for(lambda: works(lambda: client.put_object(Bucket=bucket, Key="ready", Body=b"1")), server, pause=0.5)
        yield


@contextmanager
def mlflow_as_on_the_head(folder, database, workspace):
    """By cluster.yaml's own commands, but on loopback, and without Parameter Store. Yields its address."""
    start, wait, *_ = yaml.safe_load((ROOT / "cluster.yaml").read_text())["head_start_ray_commands"]
    port = str(free_port())
    script = f"{start[start.index('test -n') :]} && {wait}".replace("0.0.0.0", "127.0.0.1").replace("5000", port)
    variables = {"MLFLOW_BACKEND_STORE_URI": database, "FBCC_WORKSPACE": workspace, "HOME": str(folder)}
    script = script.replace("mlflow server", "mlflow server --workers 1")
    script = script.replace("2>&1 &)", "2>&1 & echo $! >~/mlflow.pid)")
    try:
        subprocess.run(["bash", "-c", script], env=os.environ | variables, cwd=folder, check=True)
        assert listening(int(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(int(Path(folder, "mlflow.pid").read_text()), signal.SIGKILL)


class MlflowServer:
    """On SQLite. It keeps its address and its data across a restart."""

    def __init__(self, folder):
        self.store, self.port, self.running = Store(f"sqlite:///{folder}/mlflow.db", folder), free_port(), ExitStack()
        self.uri = f"http://127.0.0.1:{self.port}"

    def start(self):
        self.running.enter_context(ui.serving(self.store, self.port))

    def stop(self):
        self.running.close()
