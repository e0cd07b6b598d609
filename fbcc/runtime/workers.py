"""Training on Ray Train workers. Their events come back to the caller, who alone tracks and displays.

Ray Train starts a job again after any exception, bugs and divergence included. So workers hand their errors to the
mailbox and end normally, and all that is left for Ray to retry is a worker or node that was really lost.
"""

import logging
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import ray
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError, UserCallback
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from fbcc import storage
from fbcc.basics import collectives
from fbcc.basics.errors import BadInput, CannotWrite, RunFailed, out_of_memory
from fbcc.runtime.mailbox import Mailbox
from fbcc.runtime.placement import Placement
from fbcc.runtime.rendezvous import MeetInFile
from fbcc.training.events import Observer

log = logging.getLogger(__name__)

T = TypeVar("T")

SECONDS_BEFORE_REMINDER = 60
COLLECTIVE_SECONDS = 7 * 24 * 3600
"""The others wait while the first worker finishes and scores a task. Losses and errors are noticed without this."""


def on_workers(job: Callable[[torch.device, Observer], T], placement: Placement, observe: Observer) -> T:
    """Run `job` on every worker of a TorchTrainer (gloo on CPUs, NCCL on GPUs), and return the first one's result.

    The job and its images travel through Ray's object store. After a loss it is started again, and must then resume.
    """
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # Must outlive any worker's node.
    mailbox = Mailbox.options(label_selector=here).remote()  # type: ignore[attr-defined]
    try:
        # Ray Train keeps only its own bookkeeping there. Checkpoints go to the run's folder, with or without Ray.
        with storage.scratch() as scratch:
            trainer = _trainer(partial(_work, ray.put(job), placement.cpus, mailbox), placement, mailbox, str(scratch))
            # In the main thread, it would take over Ctrl-C and exit with 0.
            fitting: Future[Any] = _in_background(trainer.fit)
            _relay(fitting, mailbox, placement, observe)
        returned = fitting.result().return_value
        if error := ray.get(mailbox.error.remote()):
            raise pickle.loads(error)
        return pickle.loads(returned)
    except TrainingFailedError as error:
        raise RunFailed(f"Ray Train gave up, with scale.retries={placement.retries}: {error}") from None
    finally:
        ray.kill(mailbox)  # After an interrupt, this is also what tells the workers to stop.


def _trainer(work: Callable[[], Any], placement: Placement, mailbox: Any, scratch: str) -> TorchTrainer:
    class CountLosses(UserCallback):
        def after_exception(self, run_context: Any, worker_exceptions: Any) -> None:
            with suppress(ray.exceptions.RayActorError):
                ray.get(mailbox.lose.remote())

    scaling: dict[str, Any] = {
        "num_workers": (placement.fewest, placement.workers)
        if placement.fewest < placement.workers
        else placement.workers,
        "use_gpu": bool(placement.gpus),
        "resources_per_worker": {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {}),
    }
    failures: Any = FailureConfig(max_failures=placement.retries)
    running: dict[str, Any] = {"storage_path": scratch, "failure_config": failures, "callbacks": [CountLosses()]}
    return TorchTrainer(
        lambda: work(),
        scaling_config=ScalingConfig(**scaling),
        run_config=RunConfig(**running),
        torch_config=torch_config(placement, scratch),
    )


def torch_config(placement: Placement, scratch: str) -> TorchConfig:
    options: dict[str, Any] = {"backend": "nccl" if placement.gpus else "gloo", "timeout_s": COLLECTIVE_SECONDS}
    return MeetInFile(**options, folder=scratch) if placement.embedded else TorchConfig(**options)


def _relay(fitting: Future[Any], mailbox: Any, placement: Placement, observe: Observer) -> None:
    told, remind_at, ended = 0, time.monotonic() + SECONDS_BEFORE_REMINDER, False
    while not ended:
        ended = bool(wait([fitting], timeout=0.2).done)
        events, losses, started = ray.get(mailbox.take.remote())
        for event in events:
            observe(pickle.loads(event))
        if told < losses <= placement.retries:
            told = losses
            log.warning("A worker was lost. Resuming from the last checkpoint (%d of %d).", losses, placement.retries)
        if not started and time.monotonic() > remind_at:
            remind_at += SECONDS_BEFORE_REMINDER
            log.info("Waiting for Ray to start %s", placement)


def _work(shared_job: Any, cpus: int, mailbox: Any) -> bytes:
    """The job runs in a thread, so that a worker can leave it when it waits in vain for one that has failed."""
    device, first = get_device(), collectives.rank() == 0

    def job() -> bytes:
        torch.set_num_threads(cpus)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        result = ray.get(shared_job)(device, lambda event: mailbox.post.remote(pickle.dumps(event)))
        return pickle.dumps(result if first else None)  # Ray Train refuses to return tensors.

    with suppress(ray.exceptions.RayActorError):  # The caller has gone.
        attempt, working = ray.get(mailbox.arrive.remote()), _in_background(job)
        while True:
            ended = wait([working], timeout=1).done
            if ended and (error := working.exception()):
                known = isinstance(error, BadInput | RunFailed | CannotWrite)
                told = error if known else RunFailed(out_of_memory(error) or "".join(traceback.format_exception(error)))
                mailbox.fail.remote(attempt, pickle.dumps(told))
            if ray.get(mailbox.error.remote()):  # Also returns only once every earlier event has arrived.
                break
            if ended:
                return b"" if error else working.result()
    return b""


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
