"""What a cluster's machines can reach."""

import uuid
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.runtime.capacity import living_nodes

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def require_shared(workspace: Path, tracking_uri: str | None, grows: bool) -> None:
    """For a cluster of several nodes: refuse a workspace or a tracking store that one of them cannot reach."""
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
        # A server that is down for everyone is an outage, which training outlasts.
        server_is_up = probe()[1]
        remote = ray.remote(num_cpus=0)(probe)
        asked = {
            node["NodeManagerAddress"] + f" ({node['NodeID'][:8]})": remote.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote()
            for node in living_nodes()
        }
        for name, (sees_workspace, reaches_server) in zip(asked, ray.get(list(asked.values())), strict=True):
            if not sees_workspace:
                raise BadInput(f"the node {name} cannot see the workspace {workspace}: use a shared folder or s3://")
            if server_is_up and not reaches_server:
                raise BadInput(f"the node {name} cannot reach MLFLOW_TRACKING_URI={server}")
    except ray.exceptions.RayTaskError as error:
        raise BadInput(f"a node cannot open the workspace {workspace}: {error.cause}") from error
    finally:
        marker.unlink()


def _probe(marker: Path, server: str | None) -> Callable[[], tuple[bool, bool]]:
    def probe() -> tuple[bool, bool]:
        """A closure travels whole, so nodes run it without importing torch."""
        import requests

        try:
            # /health would answer even to a host name that the server refuses with 403.
            reply = server and requests.get(f"{server.rstrip('/')}/api/2.0/mlflow/experiments/get", timeout=5)
            return marker.exists(), reply is not None and getattr(reply, "status_code", 403) != 403
        except requests.RequestException:
            return marker.exists(), False

    return probe
