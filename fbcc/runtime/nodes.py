"""What a running cluster has, what it can grow to, and what its machines can reach."""

import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.runtime.placement import Nodes, Placement

log = logging.getLogger(__name__)

UNCAPPED = 1000
SECONDS_BETWEEN_REMINDERS = 60


def alive() -> list[Nodes]:
    sizes = Counter((node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in _alive())
    return [Nodes(*size, number) for size, number in sizes.items()]


def at_largest() -> list[Nodes]:
    """The autoscaler's node types at their caps; without an autoscaler, the nodes that are alive."""
    return _autoscaled() or alive()


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _autoscaled() -> list[Nodes]:
    """The node types in the file that `ray up` leaves on the head, which is where jobs start."""
    file = Path("~/ray_bootstrap_config.yaml").expanduser()
    config = (yaml.safe_load(file.read_bytes()) if file.is_file() else None) or {}
    found = []
    for name, kind in config.get("available_node_types", {}).items():
        workers, resources = (
            min(kind.get("max_workers", UNCAPPED), config.get("max_workers", UNCAPPED)),
            kind.get("resources", {}),
        )
        found.append(
            Nodes(resources.get("CPU", 0), resources.get("GPU", 0), workers + (name == config["head_node_type"]))
        )
    return [nodes for nodes in found if nodes.number]


@contextmanager
def announcing_waits(placement: Placement) -> Iterator[None]:
    """Say so whenever the cluster has too few machines, as after a loss or before the autoscaler adds some."""
    done = threading.Event()

    def watch() -> None:
        said = -float("inf")
        while not done.wait(2):
            room = placement.room_in(alive())
            if room < placement.fewest and time.monotonic() - said > SECONDS_BETWEEN_REMINDERS:
                said = time.monotonic()
                log.info("Waiting for nodes: this needs %s, and the cluster now has room for %d", placement, room)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def require_shared(workspace: Path, tracking_uri: str | None) -> None:
    """For a cluster of several nodes: refuse a workspace or a tracking store that one of them cannot reach."""
    if tracking_uri and tracking_uri.startswith(("sqlite:", "file:", "/")):
        raise BadInput(
            f"this cluster has several nodes, but only one can use the tracking store {tracking_uri}. "
            "Set MLFLOW_TRACKING_URI to a server, or tracking.enabled=false"
        )
    server = tracking_uri if tracking_uri and tracking_uri.startswith("http") else None
    if server and _autoscaled() and urlsplit(server).hostname in ("localhost", "127.0.0.1", "::1"):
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
            for node in _alive()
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
