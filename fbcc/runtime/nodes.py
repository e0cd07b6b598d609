"""A running cluster's machines: what they have, and what they can reach."""

import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.runtime.placement import Nodes

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def living() -> list[Nodes]:
    """The nodes that are alive now, by size."""
    sizes = Counter((node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in _records())
    return [Nodes(cpus, gpus, number) for (cpus, gpus), number in sizes.items()]


def wait_for_a_core() -> None:
    """Return once some node has a core. Asking for one makes an autoscaler start a node."""
    ray.get(ray.remote(num_cpus=1)(lambda: None).remote())


def require_shared(workspace: Path, tracking_uri: str | None, *, grows: bool) -> None:
    """Refuse a workspace or a tracking store that some node cannot reach, or that new ones could not if it `grows`."""
    if tracking_uri and tracking_uri.startswith(("sqlite:", "file:", "/")):
        raise BadInput(
            f"this cluster has or needs several nodes, but only one can use the tracking store {tracking_uri}. "
            "Set MLFLOW_TRACKING_URI to a server, or tracking.enabled=false"
        )
    server = tracking_uri if tracking_uri and tracking_uri.startswith("http") else None
    if server and grows and urlsplit(server).hostname in LOOPBACK and ray.util.get_node_ip_address() not in LOOPBACK:
        raise BadInput(f"nodes that join later cannot reach MLFLOW_TRACKING_URI={server}: use the head's address")

    marker = workspace / f".probe-{uuid.uuid4().hex}"
    with storage.refusing_errors(workspace):
        storage.write(marker, b"")
    try:
        probe = _probe(marker, server)
        _, server_is_up = probe()  # A server that is down for everyone is an outage, which training outlasts.
        for name, (sees_workspace, reaches_server) in _on_every_node(probe).items():
            if not sees_workspace:
                raise BadInput(f"the node {name} cannot see the workspace {workspace}: use a shared folder or s3://")
            if server_is_up and not reaches_server:
                raise BadInput(f"the node {name} cannot reach MLFLOW_TRACKING_URI={server}")
    except ray.exceptions.RayTaskError as error:
        raise BadInput(f"a node cannot open the workspace {workspace}: {error.cause}") from error
    finally:
        marker.unlink()


def _records() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _on_every_node(function: Callable[[], Any]) -> dict[str, Any]:
    """What `function` returns on each living node, by the node's name."""
    remote = ray.remote(num_cpus=0)(function)
    calls = {}
    for node in _records():
        name = f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})"
        on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        calls[name] = remote.options(scheduling_strategy=on_node).remote()
    return {name: ray.get(call) for name, call in calls.items()}


def _probe(marker: Path, server: str | None) -> Callable[[], tuple[bool, bool]]:
    """A function that says whether `marker` is visible, and whether `server` answers.

    It is a closure because those travel whole, so nodes run it without importing torch.
    """

    def server_answers() -> bool:
        import requests

        if not server:
            return False
        try:
            # /health would answer even to a host name that the server refuses with 403.
            reply = requests.get(f"{server.rstrip('/')}/api/2.0/mlflow/experiments/get", timeout=5)
        except requests.RequestException:
            return False
        return reply.status_code != 403

    return lambda: (marker.exists(), server_answers())
