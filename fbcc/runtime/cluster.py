"""Joining the given Ray cluster, or starting an embedded one that never leaves this machine."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

import psutil
import ray

from fbcc import storage
from fbcc.basics.addresses import Address
from fbcc.basics.errors import BadInput, RunFailed
from fbcc.runtime import switches
from fbcc.runtime.placement import get_cluster_address, measure_machine

log = logging.getLogger(__name__)

LOOPBACK = ("localhost", "127.0.0.1", "::1")
START_TRIES = 3
"""Ray gives its own processes 30 seconds to start, which no setting changes, and a busy machine can need more."""


@contextmanager
def connect(*, in_cloud: bool) -> Iterator[None]:
    """Have Ray running for the block. A cluster that the caller has joined already is used, and left running."""
    with ExitStack() as stack:
        stack.enter_context(switches.set_for_train())
        if not ray.is_initialized():
            on_terminate = signal.getsignal(signal.SIGTERM)
            address = get_cluster_address()
            stack.enter_context(_join(address) if address else _embed_cluster(in_cloud=in_cloud))
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray puts in its own.
        yield


@contextmanager
def _join(address: Address) -> Iterator[None]:
    log.info("Joining the Ray cluster at %s", address)
    try:
        ray.init(address.whole, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise BadInput(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {address.hide_in(str(error))}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embed_cluster(*, in_cloud: bool) -> Iterator[None]:
    _require_loopback()
    log.info("Starting Ray on this machine")
    # Ray puts its working directory first on every worker's path, where a user's random.py would shadow Python's. So
    # it starts in an empty folder, which is its home too. Workers get this process's home and path back.
    for_workers = {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with storage.temporary_folder() as home, switches.set_for_embedded(in_cloud=in_cloud):
        try:
            with switches.prevent_cloud_probe(home), chdir(home):
                _start_head(for_workers)
            yield
        finally:
            ray.shutdown()


def _start_head(worker_variables: dict[str, str]) -> None:
    machine = measure_machine()
    for tries_left in reversed(range(START_TRIES)):
        try:
            ray.init(
                "local",
                num_cpus=int(machine.cpus),
                num_gpus=int(machine.gpus),
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                runtime_env={"env_vars": worker_variables},
            )
            return
        except Exception as error:  # Ray's timeouts have no class of their own.
            ray.shutdown()
            _kill_half_started()
            if not tries_left:
                cause = next(iter(str(error).splitlines()), type(error).__name__)
                raise RunFailed(
                    f"Ray did not start in {START_TRIES} tries. Try again when the machine is less busy, "
                    f"or do without Ray: scale.workers=0. It said: {cause}"
                ) from error
            log.info("Ray did not start, so it is started again")


def _kill_half_started() -> None:
    """End the processes that a failed start left. Only Ray's run in the working directory, which is its own."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if Path(process.cwd()) == Path.cwd():
                process.kill()


def _require_loopback() -> None:
    """Refuse to start a Ray that would listen on the network.

    No argument of `ray.init` prevents that. It swaps a `_node_ip_address` of 127.0.0.1 for the machine's own, and with
    any other, 127.0.0.2 included, it listens on every interface.
    """
    if ray.util.get_node_ip_address() not in LOOPBACK:
        raise BadInput(
            "Ray was imported before fbcc could keep it off the network, so fbcc will not start it. "
            f"Set {switches.CLUSTER_SWITCH}=0 and {switches.UV_SWITCH}=0 before importing Ray, "
            "or call ray.init() yourself"
        )
