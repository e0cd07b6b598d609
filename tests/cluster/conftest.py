"""Real components on loopback: S3, MLflow on PostgreSQL, and a Ray head with its job server and two nodes."""

import secrets
import shlex
import subprocess

import pytest
import ray
import yaml
from ray._private import ray_constants
from ray.cluster_utils import Cluster
from ray.job_submission import JobSubmissionClient

from fbcc import storage
from fbcc.runtime.cluster import private_variables
from tests.cluster import servers
from tests.support import BIN, PATH, ROOT, Cli, free_port, wait_for

WORKSPACE = "s3://results/team"


class Rig:
    def __init__(self, folder, mlflow):
        self.folder, self.workspace, self.mlflow = folder, WORKSPACE, mlflow
        head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": 0, "object_store_memory": 2**27}
        head["dashboard_agent_listen_port"] = free_port()  # Any other Ray on this machine holds the default one.
        self.cluster = Cluster(initialize_head=True, head_node_args=head)
        self.nodes = []
        self.restore_nodes()
        self.dashboard = f"http://{self.cluster.head_node.webui_url}"
        self.jobs = JobSubmissionClient(self.dashboard)
        self.cli = Cli(self.workspace)
        self.cli.env |= {"MLFLOW_TRACKING_URI": self.mlflow, "RAY_ADDRESS": self.cluster.address}

        # What a clean checkout holds, beside a workspace and data that must stay behind.
        self.checkout = folder / "checkout"
        listed = subprocess.run(
            ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, capture_output=True, text=True
        )
        for name in filter(lambda name: (ROOT / name).is_file(), listed.stdout.splitlines()):
            storage.write(self.checkout / name, (ROOT / name).read_bytes())
        for name in ("fbcc-runs/mlflow.db", "data/cat.png"):
            storage.write(self.checkout / name, b"stays")

    def restore_nodes(self):
        while len(self.nodes) < 2:
            # Nodes on one machine would otherwise unpack a job over each other's working directory.
            own = {"runtime_env_dir_name": f"runtime_resources_{secrets.token_hex(4)}", "object_store_memory": 2**27}
            self.nodes.append(self.cluster.add_node(num_cpus=1, **own))

    def kill_node(self):
        self.cluster.remove_node(self.nodes.pop(), allow_graceful=False)

    def ray_job(self, *words):
        command = [BIN / "ray", "job", words[0], "--address", self.dashboard, *words[1:]]
        done = subprocess.run(command, cwd=self.checkout, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr

    def submit(self, *words, shell=None, **variables):
        environment = yaml.safe_load((ROOT / "runtime_env.yaml").read_text())
        environment["env_vars"] |= {
            "FBCC_WORKSPACE": self.workspace,
            "MLFLOW_TRACKING_URI": self.mlflow,
        } | variables
        (self.folder / "runtime_env.yaml").write_text(yaml.safe_dump(environment))
        job = secrets.token_hex(4)
        entrypoint = (
            ["sh", "-c", f"{shell} && python -m fbcc {shlex.join(words)}"]
            if shell
            else ["python", "-m", "fbcc", *words]
        )
        options = ["--no-wait", "--submission-id", job, "--runtime-env", self.folder / "runtime_env.yaml"]
        self.ray_job("submit", *options, "--working-dir", ".", "--", *entrypoint)
        return job

    def until(self, job, condition):
        def met():
            ended = self.jobs.get_job_status(job).is_terminal()
            found = condition()
            assert found or not ended, self.jobs.get_job_logs(job)
            return found

        return wait_for(met, pause=0.3)

    def finish(self, job, status="SUCCEEDED"):
        wait_for(lambda: self.jobs.get_job_status(job).is_terminal(), pause=0.5)
        assert self.jobs.get_job_status(job) == status, self.jobs.get_job_logs(job)
        return self.jobs.get_job_logs(job)

    def stored(self, name):
        return storage.location(f"{self.workspace}/{name}")


@pytest.fixture(scope="package")
def cloud(tmp_path_factory):
    """The home folder of a head that has S3 and MLflow, and MLflow's address."""
    folder, s3_port = tmp_path_factory.mktemp("rig"), free_port()
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # Keeps the head from probing cloud metadata addresses.
    variables = private_variables(in_cloud=False) | {
        "HOME": str(folder),
        "PATH": PATH,
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        with (
            servers.seaweedfs(folder, s3_port, "results"),
            servers.postgresql(folder) as database,
            servers.mlflow_as_on_the_head(folder, database, WORKSPACE) as mlflow,
        ):
            yield folder, mlflow


@pytest.fixture(scope="module")
def running_rig(cloud):
    yield (rig := Rig(*cloud))
    ray.shutdown()
    rig.cluster.shutdown()


@pytest.fixture
def rig(running_rig):
    running_rig.restore_nodes()
    return running_rig
