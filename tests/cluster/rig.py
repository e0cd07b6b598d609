"""A Ray cluster on loopback: a head without cores that takes jobs, and two nodes of one core each."""

import re
import secrets
import shutil
import subprocess

import yaml
from ray.cluster_utils import Cluster
from ray.job_submission import JobSubmissionClient

from tests.cluster.gate import PLUGIN
from tests.cluster.servers import WORKSPACE
from tests.commands import BIN, Cli, free_port, wait_for
from tests.forks import ROOT

NODE = {"node_ip_address": "127.0.0.1", "object_store_memory": 2**27}


class Rig:
    def __init__(self, home, tracking_uri):
        self.home = home
        self.variables = {"FBCC_WORKSPACE": WORKSPACE, "MLFLOW_TRACKING_URI": tracking_uri}
        self.checkout = _checkout(home / "checkout")
        head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": 0}
        head["dashboard_agent_listen_port"] = free_port()  # Any other Ray on this machine holds the default one.
        self.cluster = Cluster(initialize_head=True, head_node_args=NODE | head)
        self.nodes = []
        self.dashboard = f"http://{self.cluster.head_node.webui_url}"
        self.jobs = JobSubmissionClient(self.dashboard)
        self.submitted = []
        self.cli = Cli(WORKSPACE)
        self.cli.env |= self.variables | {"RAY_ADDRESS": self.cluster.address}

    def restore_nodes(self):
        while len(self.nodes) < 2:
            # Nodes on one machine would otherwise unpack a job over each other's working directory.
            own_folder = f"runtime_resources_{secrets.token_hex(4)}"
            self.nodes.append(self.cluster.add_node(num_cpus=1, runtime_env_dir_name=own_folder, **NODE))

    def kill_node(self):
        self.cluster.remove_node(self.nodes.pop(), allow_graceful=False)

    def submit(self, *words, **variables):
        """Submit `python -m fbcc WORDS` from the checkout, as the README says to. Returns the job's id."""
        job = secrets.token_hex(4)
        environment = yaml.safe_load((ROOT / "runtime_env.yaml").read_text())
        environment["env_vars"] |= self.variables | variables
        file = self.home / "runtime_env.yaml"
        file.write_text(yaml.safe_dump(environment))
        command = [BIN / "ray", "job", "submit", "--address", self.dashboard, "--no-wait", "--submission-id", job]
        documented = re.search(r"^ray job submit (.* -m fbcc) ", (ROOT / "README.md").read_text(), re.MULTILINE)[1]
        command += [*(file if word == file.name else word for word in documented.split()), *words]
        done = subprocess.run(command, cwd=self.checkout, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        self.submitted.append(job)
        return job

    def log(self, job):
        return self.jobs.get_job_logs(job)

    def has_ended(self, job):
        return self.jobs.get_job_status(job).is_terminal()

    def until(self, job, condition):
        """Wait for `condition` and return its value. Fails with the job's log if the job ends first."""

        def value():
            ended = self.has_ended(job)
            result = condition()
            assert result or not ended, self.log(job)
            return result

        return wait_for(value, pause=0.5)

    def until_logged(self, job, text):
        self.until(job, lambda: text in self.log(job))

    def finish(self, job, status="SUCCEEDED"):
        """Wait for the job to end with `status`, and return its log."""
        wait_for(lambda: self.has_ended(job), pause=0.5)
        assert self.jobs.get_job_status(job) == status, self.log(job)
        return self.log(job)

    def stop_jobs(self):
        while self.submitted:
            self.jobs.stop_job(self.submitted.pop())


def _checkout(folder):
    """Make a clean checkout with the gate's plug-in, and with a workspace and data that an upload must leave out."""
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    shutil.copy(PLUGIN, folder)
    for name in ("fbcc-runs/mlflow.db", "data/cat.png"):
        (folder / name).parent.mkdir()
        (folder / name).write_text("stays behind")
    return folder
