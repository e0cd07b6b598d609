"""Training on Ray Train workers. Their events come back to the caller, who alone tracks and displays."""

import logging
import pickle
import re
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import ray
import torch
from ray.train import TrainingFailedError
from ray.train.torch import TorchTrainer, get_device
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig

from fbcc import collectives
from fbcc.errors import BadInput, RunFailed
from fbcc.runtime.cluster import is_embedded
from fbcc.runtime.placement import Placement
from fbcc.runtime.rendezvous import MeetInFile
from fbcc.training.events import Event, Observer

log = logging.getLogger(__name__)

T = TypeVar("T")
Job = Callable[[torch.device, Observer], T]

PEER_LOST = re.compile(r"gloo|NCCL|Connection (closed|reset)", re.IGNORECASE)
SECONDS_BEFORE_REMINDER = 60


@ray.remote(num_cpus=0)
class Mailbox:
    """`ray.train.report` would stall every worker at each epoch, and deliver to another process.

    Events travel as bytes, so that this process never has to import torch.
    """

    def __init__(self) -> None:
        self.events: list[bytes] = []

    def put(self, event: bytes) -> None:
        self.events.append(event)

    def take(self) -> list[bytes]:
        events, self.events = self.events, []
        return events


def on_workers(job: Job[T], placement: Placement, observe: Observer) -> T:
    """Run `job` on every worker of a TorchTrainer (gloo on CPUs, NCCL on GPUs), and return the first one's result.

    The job and its images travel through Ray's object store. Every resource is free again on return. A lost worker
    or node starts the job again, which must then resume. Ray Train's own retrying would repeat bugs and divergence too.
    """
    shared_job, losses = ray.put(job), 0
    while True:
        try:
            return _fit(shared_job, placement, observe)
        except TrainingFailedError as error:
            for cause in getattr(error, "worker_failures", {}).values():
                if not _is_loss(cause):
                    raise RunFailed(str(cause if isinstance(cause, RunFailed | BadInput) else error)) from None
            # Waiting for machines is no failure: `place` has checked that they can come.
            if "StartupTimeout" in repr(getattr(error, "controller_failure", None)):
                continue
            if (losses := losses + 1) > placement.retries:
                raise RunFailed(
                    f"workers were lost more than scale.retries={placement.retries} times: {error}"
                ) from None
            log.warning("A worker was lost. Resuming from the last checkpoint (%d of %d).", losses, placement.retries)


def _is_loss(cause: Exception) -> bool:
    """Ray's word that a worker is gone, or the broken connection that the others see."""
    from_peer = isinstance(cause, RuntimeError) and not isinstance(cause, RunFailed) and PEER_LOST.search(str(cause))
    return bool(from_peer) or type(cause).__module__.startswith("ray.")


def _fit(shared_job: Any, placement: Placement, observe: Observer) -> Any:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # Must outlive any worker's node.
    mailbox = Mailbox.options(label_selector=here).remote()  # type: ignore[attr-defined]
    elastic = placement.fewest < placement.workers
    scaling: Any = ScalingConfig(
        num_workers=(placement.fewest, placement.workers) if elastic else placement.workers,
        use_gpu=bool(placement.gpus),
        resources_per_worker={"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {}),
    )
    # Ray Train keeps only its own bookkeeping there. Checkpoints go to the run's folder, with or without Ray.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        running: Any = RunConfig(storage_path=scratch, failure_config=FailureConfig(controller_failure_limit=0))
        trainer = TorchTrainer(
            lambda: _work(shared_job, placement.cpus, mailbox),
            scaling_config=scaling,
            run_config=running,
            torch_config=MeetInFile(folder=scratch) if is_embedded() else None,
        )
        outcome: Future[Any] = _in_background(
            trainer.fit
        )  # In the main thread, `fit` would take over Ctrl-C and exit with 0.
        remind_at = time.monotonic() + SECONDS_BEFORE_REMINDER
        try:
            while True:
                ended = outcome.done()
                for event in ray.get(mailbox.take.remote()):
                    remind_at = float("inf")
                    if event:
                        observe(pickle.loads(event))
                if ended:
                    return pickle.loads(outcome.result().return_value)
                if time.monotonic() > remind_at:
                    remind_at += SECONDS_BEFORE_REMINDER
                    log.info("Waiting for Ray to start %s", placement)
                time.sleep(0.2)
        finally:
            ray.kill(mailbox)


def _work(shared_job: Any, cpus: int, mailbox: Any) -> Any:
    def post(event: Event) -> None:
        if collectives.rank() == 0:
            mailbox.put.remote(pickle.dumps(event))

    torch.set_num_threads(cpus)
    mailbox.put.remote(b"")  # An empty message says only that a worker is here.
    result = ray.get(shared_job)(get_device(), post)
    ray.get(mailbox.put.remote(b""))  # Returns once every earlier event has arrived.
    return pickle.dumps(result if collectives.rank() == 0 else None)  # Ray Train refuses to return tensors.


def _in_background(function: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread does not hold the process open after an interrupt."""
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome
