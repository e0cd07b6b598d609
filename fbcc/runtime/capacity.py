"""What a running cluster has, and what it can grow to."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from fbcc.runtime.placement import Nodes, Placement

log = logging.getLogger(__name__)

UNCAPPED = 1000
SECONDS_BETWEEN_REMINDERS = 60


def living_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def alive() -> list[Nodes]:
    sizes = Counter((node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in living_nodes())
    return [Nodes(*size, number) for size, number in sizes.items()]


def at_largest() -> list[Nodes] | None:
    """The autoscaler's node types at their caps, or the nodes of a cluster that has none. None if that is unknown.

    Ray has no call that tells. But jobs start on the head, where the autoscaler's file and process can be seen.
    """
    options = _monitor_options()
    file = Path((options or {}).get("--autoscaling-config", "~/ray_bootstrap_config.yaml")).expanduser()
    if config := file.is_file() and yaml.safe_load(file.read_bytes()):
        return node_types(config)
    return None if options is None else alive()


def node_types(config: dict[str, Any]) -> list[Nodes] | None:
    """Of a cluster launcher's file. None if it leaves a type's size to the cloud."""
    found, cap = [], config.get("max_workers", UNCAPPED)
    for name, kind in config.get("available_node_types", {}).items():
        if not (resources := kind.get("resources")):
            return None
        size, is_head = (resources.get("CPU", 0), resources.get("GPU", 0)), name == config["head_node_type"]
        workers = min(kind.get("max_workers", 0 if is_head else cap), cap)
        found += [Nodes(*size, int(is_head)), Nodes(*size, workers, cap)]
    return [nodes for nodes in found if nodes.number] or None


def _monitor_options() -> dict[str, str] | None:
    """Of this cluster's monitor, which is the autoscaler if it was given a file. KubeRay's is out of sight."""
    port = str(ray.get_runtime_context().gcs_address).rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        options = dict(word.split("=", 1) for word in words if word.startswith("--") and "=" in word)
        is_monitor = any("autoscaler" in word and word.endswith("monitor.py") for word in words)
        if is_monitor and options.get("--gcs-address", "").endswith(f":{port}"):
            return options
    return None


@contextmanager
def announcing_waits(placement: Placement, limits_known: bool) -> Iterator[None]:
    """Say so whenever the cluster has too few machines, as after a loss or before the autoscaler adds some."""
    done = threading.Event()
    doubt = "" if limits_known else ". Its limits cannot be seen from here, so stop this if no such node can join"

    def watch() -> None:
        said = -float("inf")
        while not done.wait(2):
            room = placement.room_in(alive())
            if room < placement.fewest and time.monotonic() - said > SECONDS_BETWEEN_REMINDERS:
                said = time.monotonic()
                log.info(
                    "Waiting for nodes: this needs %s, and the cluster now has room for %d%s", placement, room, doubt
                )

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
