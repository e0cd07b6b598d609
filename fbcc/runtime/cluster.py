"""Joining the given Ray cluster, or starting an embedded one that never leaves this machine."""

import logging
import os
import secrets
import signal
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray._private import ray_constants

from fbcc.errors import BadInput, InUse
from fbcc.runtime.placement import given_cluster, this_machine

log = logging.getLogger(__name__)

EMBEDDED = "FBCC_EMBEDDED_RAY"  # In the environment, so that trials, which start workers too, inherit it.
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this binds Ray to 127.0.0.1.
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextmanager
def connected() -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    # Under `uv run` Ray would otherwise upload the working directory and build each worker a new environment.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # One more process, which nothing here asks.
    with tempfile.TemporaryDirectory(prefix="fbcc-home-") as home:
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            if address := given_cluster():
                _join(address)
            else:
                _start_embedded(Path(home))
            signal.signal(signal.SIGTERM, on_terminate)  # Ray puts in its own.
            yield
        finally:
            ray.shutdown()


def is_embedded() -> bool:
    return EMBEDDED in os.environ


@contextmanager
def named_lock(name: str) -> Iterator[None]:
    """A lock for the whole cluster: only one live actor can have a name, and it dies with its owner."""

    @ray.remote(num_cpus=0)
    class Holder:
        pass

    try:
        holder = Holder.options(name=name, namespace="fbcc").remote()  # type: ignore[attr-defined]
    except ValueError as error:
        raise InUse(f"{name} is in use") from error
    try:
        yield
    finally:
        ray.kill(holder)


def _join(address: str) -> None:
    log.info("Joining the Ray cluster at %s", address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise BadInput(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from error


def _start_embedded(home: Path) -> None:
    log.info("Starting Ray on this machine")
    os.environ.update(PRIVATE | {EMBEDDED: "1"})
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.setdefault("RAY_worker_niceness", "0")  # At Ray's 15, any other busy program starves the workers.
    ray_constants.ENABLE_RAY_CLUSTER = False  # Read from the environment when Ray was imported, before PRIVATE.

    # A Ray head asks the cloud metadata addresses where it is, unless this file is in its home folder. Ray's
    # own processes get a temporary home, so the user's stays untouched; workers get the real one back.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    real_home = str(Path.home())
    os.environ.update(HOME=str(home), PYTHONUSERBASE=site.getuserbase())
    try:
        ray.init(
            "local",
            num_cpus=int(this_machine().cpus),
            num_gpus=int(this_machine().gpus),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": {"HOME": real_home}},
        )
    finally:
        os.environ["HOME"] = real_home
