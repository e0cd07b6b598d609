"""Joining the given Ray cluster, or starting an embedded one that never leaves this machine."""

import logging
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import ray
from ray._private import ray_constants  # Two switches are read only when Ray is imported, which a user may have done.

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.runtime.placement import given_cluster, this_machine

log = logging.getLogger(__name__)

TRAIN = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # One more process, which nothing here asks.
}
LONGEST_TMPDIR = 35  # Ray puts its sockets some 70 characters below it, and a socket's path may have 107.
TOKEN = secrets.token_hex(32)  # One for the whole process, because Ray keeps the first that it reads.
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this binds Ray to 127.0.0.1.
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def private_variables(in_cloud: bool) -> dict[str, str]:
    """An EC2 instance gets its role's credentials from the metadata address, so work in the cloud must be let ask."""
    return PRIVATE if in_cloud else PRIVATE | {"AWS_EC2_METADATA_DISABLED": "true"}


@contextmanager
def connected(in_cloud: bool) -> Iterator[None]:
    """A cluster that the caller has joined already is used as it is, and left running."""
    with ExitStack() as stack:
        stack.enter_context(_environment(defaults=TRAIN))
        if not ray.is_initialized():
            # Under `uv run` Ray would otherwise upload the working directory and build each worker a new environment.
            ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
            on_terminate = signal.getsignal(signal.SIGTERM)
            stack.enter_context(_joined(address) if (address := given_cluster()) else _embedded(in_cloud))
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray puts in its own.
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    log.info("Joining the Ray cluster at %s", address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise BadInput(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(in_cloud: bool) -> Iterator[None]:
    log.info("Starting Ray on this machine")
    # At Ray's niceness of 15, any other busy program starves the workers.
    defaults = {"RAY_AUTH_TOKEN": TOKEN, "RAY_worker_niceness": "0"}
    # Workers that Ray starts ahead of time lack the variables below, so it never uses them.
    defaults |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
    if len(os.fsencode(tempfile.gettempdir())) > LONGEST_TMPDIR:
        defaults["RAY_TMPDIR"] = "/tmp"
    was_open, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    with storage.scratch() as home, _environment(private_variables(in_cloud), defaults):
        # A Ray head asks the cloud metadata addresses where it is, unless this file is in its home folder. Ray's
        # own processes get a temporary home, so the user's stays untouched; workers get the real one back.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # Ray puts its working directory first on every worker's path, where a user's random.py would shadow
        # Python's. So it starts in that empty home too, and workers look for modules where this process does.
        for_workers = {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        try:
            with _environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}), chdir(home):
                ray.init(
                    "local",
                    num_cpus=int(this_machine().cpus),
                    num_gpus=int(this_machine().gpus),
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    runtime_env={"env_vars": for_workers},
                )
            yield
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = was_open


@contextmanager
def _environment(fixed: Mapping[str, str] = {}, defaults: Mapping[str, str] = {}) -> Iterator[None]:
    """Variables that last only as long as the block, because the caller may be a notebook."""
    changes = {name: value for name, value in defaults.items() if name not in os.environ} | dict(fixed)
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)
