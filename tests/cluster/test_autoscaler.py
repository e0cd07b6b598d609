"""Ray's real autoscaler, whose fake provider starts nodes as processes on this machine.

These need a machine that is not crowded: Ray gives up on a node whose agent takes more than some seconds to start.
"""

import os
import shlex
import tempfile
from contextlib import suppress

import psutil
import pytest
import yaml
from ray.job_submission import JobSubmissionClient

from tests.cluster.gate import gated
from tests.cluster.servers import WORKSPACE, running, stored, works
from tests.commands import BIN, free_port, wait_for
from tests.support import TINY

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

HEAD = "f" * 51 + "00000"  # The provider's id for it.
# By its module, because its short name makes Ray read a file of defaults that the wheel lacks.
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
MEMORY = 2**27


@pytest.fixture
def autoscaled(mlflow_server, tmp_path):
    """Gives a head without workers, and its job client. Ray's AutoscalingCluster would stop every other Ray here."""
    port, dashboard = free_port(), free_port()
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": {"type": "external", "module": PROVIDER, "gcs_address": f"127.0.0.1:{port}", "head_node_id": HEAD},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": {"CPU": 1, "object_store_memory": MEMORY}, "node_config": {}, "max_workers": 8},
        },
        "auth": {},
        "docker": {},
        **{f"{stage}_commands": [] for stage in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
        **{"file_mounts": {}, "cluster_synced_files": [], "idle_timeout_minutes": 5, "upscaling_speed": 1},
    }
    config["provider"] |= {"launch_multiple": True, "use_node_id_as_ip": True}
    config["provider"] |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    (file := tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    variables = {"HOME": str(tmp_path), "MLFLOW_TRACKING_URI": mlflow_server.uri, "FBCC_WORKSPACE": WORKSPACE}
    variables |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "2"}
    variables |= {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD}
    command = [BIN / "ray", "start", "--head", "--block", "--num-cpus=0", f"--autoscaling-config={file}"]
    command += [f"--port={port}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={free_port()}"]
    command += [f"--ray-client-server-port={free_port()}", f"--object-store-memory={MEMORY}", "--disable-usage-stats"]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short,  # A socket's path has a limit.
        running([*command, f"--temp-dir={short}"], tmp_path / "head.log", env=os.environ | variables) as head,
    ):
        yield head, wait_for(lambda: works(lambda: JobSubmissionClient(f"http://127.0.0.1:{dashboard}")), head, pause=1)


def worker_nodes(head):
    raylets = []
    for process in head.children(recursive=True):
        with suppress(psutil.Error):
            if process.name() == "raylet" and process.cmdline() and process.ppid() != head.pid:
                raylets.append(process)
    return raylets


def submit(jobs, gate, *words):
    """Submit a job that obeys `gate`, as soon as the head takes jobs, and wait until the gate holds it."""
    command = shlex.join(["python", "-m", "fbcc", *words, "method.assignment=heads", *gated()])
    environment = {"env_vars": gate.variables}
    job = wait_for(lambda: works(lambda: jobs.submit_job(entrypoint=command, runtime_env=environment)), pause=2)
    wait_for(lambda: gate.held() or jobs.get_job_status(job).is_terminal(), pause=0.5)
    assert gate.held(), jobs.get_job_logs(job)
    return job


def finish(jobs, job):
    wait_for(lambda: jobs.get_job_status(job).is_terminal(), pause=1)
    log = jobs.get_job_logs(job)
    assert jobs.get_job_status(job) == "SUCCEEDED", log
    return log


def test_a_job_grows_the_cluster_from_no_workers_loses_one_and_finishes(autoscaled, gate):
    head, jobs = autoscaled
    assert not worker_nodes(head)
    gate.close_at(stored("runs/grown/checkpoints/task-*"))
    job = submit(jobs, gate, "train", "digits", *TINY, "train.checkpoint_seconds=0", "scale.workers=2", "name=grown")
    nodes = worker_nodes(head)
    assert len(nodes) == 2
    for process in [nodes[0], *nodes[0].children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    gate.open()
    log = finish(jobs, job)
    assert log.count("this needs 2 workers with 1 core, and the cluster now has room for 0") == 1
    assert "A worker was lost" in log and len(set(worker_nodes(head)) - set(nodes)) == 1


def test_a_search_grows_the_cluster_to_hold_its_parallel_trials(autoscaled, gate):
    """With `scale.gpu=auto`, it first waits for one node, to see whether that has a GPU."""
    head, jobs = autoscaled
    gate.close_at(stored("searches/wide/runs/*/checkpoints/task-*"))
    search = [
        "tune",
        "digits",
        *TINY,
        "trials=2",
        "select.top=1",
        "select.seeds=1",
        "select.rounds=1",
        "select.floor=false",
        "name=wide",
    ]
    job = submit(jobs, gate, *search, "scale.gpu=auto", "scale.parallel=2", "tracking.enabled=false")
    wait_for(lambda: len(worker_nodes(head)) == 2, pause=1)
    gate.open()
    assert "Waiting for nodes" in finish(jobs, job)
