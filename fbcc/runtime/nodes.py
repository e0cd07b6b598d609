"""A running cluster's machines: what they have, and what they can reach."""

import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.runtime.placement import Nodes


def list_living() -> list[Nodes]:
    """List the nodes that are alive now, by size."""
    sizes = Counter((node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in _list_records())
    return [Nodes(cpus, gpus, number) for (cpus, gpus), number in sizes.items()]


def wait_for_a_core() -> None:
    """Return once some node has a core. Asking for one makes an autoscaler start a node."""
    ray.get(ray.remote(num_cpus=1)(lambda: None).remote())


def require_shared(workspace: Path) -> None:
    """Refuse a workspace that some node cannot reach."""
    marker = workspace / f".probe-{uuid.uuid4().hex}"
    with storage.errors_as_bad_input(workspace):
        storage.write(marker, b"")
    try:
        # A lambda travels whole, so nodes run it without importing torch.
        for name, sees_workspace in _call_on_every_node(lambda: marker.exists()).items():
            if not sees_workspace:
                raise BadInput(f"the node {name} cannot see the workspace {workspace}: use a shared folder or s3://")
    except ray.exceptions.RayTaskError as error:
        raise BadInput(f"a node cannot open the workspace {workspace}: {error.cause}") from error
    finally:
        marker.unlink()


def _list_records() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _call_on_every_node(function: Callable[[], Any]) -> dict[str, Any]:
    """Return what `function` gives on each living node, by the node's name."""
    remote = ray.remote(num_cpus=0)(function)
    calls = {}
    for node in _list_records():
        name = f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})"
        on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        calls[name] = remote.options(scheduling_strategy=on_node).remote()
    return {name: ray.get(call) for name, call in calls.items()}
