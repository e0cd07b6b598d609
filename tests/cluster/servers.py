"""Real servers on loopback, for one test session. `make servers` installs PostgreSQL and SeaweedFS."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import boto3
import psutil
import psycopg
import pytest
import yaml
from upath import UPath

from tests.commands import BIN, PATH, free_port, is_listening, wait_for
from tests.forks import ROOT

BUCKET = "results"
WORKSPACE = f"s3://{BUCKET}/team"


def stored(name):
    """A path in the workspace."""
    return UPath(f"{WORKSPACE}/{name}", use_listings_cache=False)


def program(name):
    """Find a server's program. Its absence is a reason to skip only where it cannot be installed."""
    path = shutil.which(name, path=f"{BIN.parent}/servers/bin:{PATH}")
    if path:
        return path
    if shutil.which("micromamba"):
        pytest.fail(f"needs {name}: run `make servers`")
    pytest.skip(f"needs {name}, which `make servers` installs with micromamba")


def works(attempt):
    """What `attempt` returns, or True for nothing, or None if it raises."""
    with suppress(Exception):
        return attempt() or True


@contextmanager
def running(command, log, **options):
    """Run `command` for the block, and then kill it and everything that it started."""
    with log.open("ab") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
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
def seaweedfs(folder, port):
    """Serve S3 with one bucket. The caller has put its address and keys in the AWS_* variables."""
    data = folder / "s3"
    data.mkdir()
    command = [program("weed"), "server", "-s3", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40", "-s3.port.iceberg=0"]
    command += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}"]
    command += [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    with running(command, folder / "weed.log", cwd=data) as server:
        wait_for(lambda: is_listening(port), server)
        client = boto3.client("s3")
        wait_for(lambda: works(lambda: client.create_bucket(Bucket=BUCKET)), server, pause=0.5)
        wait_for(lambda: works(lambda: client.put_object(Bucket=BUCKET, Key="ready", Body=b"1")), server, pause=0.5)
        yield


class Mlflow:
    """MLflow's server, started by cluster.yaml's own commands, but on loopback and without Parameter Store."""

    def __init__(self, home, database):
        self.home, self.port = home, free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        self.variables = {"MLFLOW_BACKEND_STORE_URI": database, "FBCC_WORKSPACE": WORKSPACE, "HOME": str(home)}
        self.pid_file = home / "mlflow.pid"

    def start(self):
        start, wait, *_ = yaml.safe_load((ROOT / "cluster.yaml").read_text())["head_start_ray_commands"]
        script = f"{start[start.index('test -n') :]} && {wait}"
        script = script.replace("0.0.0.0", "127.0.0.1").replace("5000", str(self.port))
        script = script.replace("mlflow server", "mlflow server --workers 1")
        script = script.replace("2>&1 &)", "2>&1 & echo $! >~/mlflow.pid)")
        subprocess.run(["bash", "-c", script], env=os.environ | self.variables, cwd=self.home, check=True)
        assert is_listening(self.port)

    def stop(self):
        if self.pid_file.exists():
            os.killpg(int(self.pid_file.read_text()), signal.SIGKILL)
            self.pid_file.unlink()
            wait_for(lambda: not is_listening(self.port))
