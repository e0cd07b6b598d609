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
from fbcc.basics.errors import BadInput, CannotWrite, RunFailed, describe_out_of_memory
from fbcc.runtime.mailbox import Mailbox
from fbcc.runtime.placement import Placement
from fbcc.runtime.rendezvous import FileRendezvousConfig
from fbcc.training.events import Observer

log = logging.getLogger(__name__)

T = TypeVar("T")

SECONDS_BEFORE_REMINDER = SECONDS_TO_STOP = 60
COLLECTIVE_SECONDS = 7 * 24 * 3600
"""How long the others wait while the first worker finishes and scores a task. Faults are noticed without this."""


def run_on_workers(job: Callable[[torch.device, Observer], T], placement: Placement, observe: Observer) -> T:
    """Run `job` on every worker of a TorchTrainer (gloo on CPUs, NCCL on GPUs), and return the first one's result.

    The job and its images travel through Ray's object store. After a loss it is started again, and must then resume.
    """
    this_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # Must outlive any worker's node.
    mailbox = Mailbox.options(label_selector=this_node).remote()  # type: ignore[attr-defined]
    try:
        # Ray Train keeps only its own bookkeeping there. Checkpoints go to the run's folder, with or without Ray.
        with storage.temporary_folder() as scratch:
            trainer = _build_trainer(
                partial(_work, ray.put(job), placement.cpus, mailbox), placement, mailbox, str(scratch)
            )
            # In the main thread, it would take over Ctrl-C and exit with 0.
            fitting: Future[Any] = _call_in_thread(trainer.fit)
            try:
                _relay(fitting, mailbox, placement, observe)
            except Exception:  # The observer has stopped the run. Only Ray Train itself gives the workers' cores back.
                ray.kill(mailbox)
                wait([fitting], SECONDS_TO_STOP)
                raise
        returned = fitting.result().return_value
        if error := ray.get(mailbox.error.remote()):
            raise pickle.loads(error)
        return pickle.loads(returned)
    except TrainingFailedError as error:
        raise RunFailed(f"Ray Train gave up, with scale.retries={placement.retries}: {error}") from None
    finally:
        ray.kill(mailbox)  # After an interrupt, this is also what tells the workers to stop.


def _build_trainer(work: Callable[[], Any], placement: Placement, mailbox: Any, scratch: str) -> TorchTrainer:
    class CountLosses(UserCallback):
        def after_exception(self, run_context: Any, worker_exceptions: Any) -> None:
            with suppress(ray.exceptions.RayActorError):
                ray.get(mailbox.record_lost_worker.remote())

    is_elastic = placement.fewest < placement.workers
    scaling: dict[str, Any] = {
        "num_workers": (placement.fewest, placement.workers) if is_elastic else placement.workers,
        "use_gpu": bool(placement.gpus),
        "resources_per_worker": {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {}),
    }
    failures: Any = FailureConfig(max_failures=placement.retries)
    running: dict[str, Any] = {"storage_path": scratch, "failure_config": failures, "callbacks": [CountLosses()]}
    return TorchTrainer(
        lambda: work(),
        scaling_config=ScalingConfig(**scaling),
        run_config=RunConfig(**running),
        torch_config=make_torch_config(placement, scratch),
    )


def make_torch_config(placement: Placement, scratch: str) -> TorchConfig:
    options: dict[str, Any] = {"backend": "nccl" if placement.gpus else "gloo", "timeout_s": COLLECTIVE_SECONDS}
    return FileRendezvousConfig(**options, folder=scratch) if placement.embedded else TorchConfig(**options)


def _relay(fitting: Future[Any], mailbox: Any, placement: Placement, observe: Observer) -> None:
    """Pass the workers' events to `observe` until `fitting` ends, and report losses and long waits."""
    reported_losses = 0
    quiet_since = time.monotonic()
    ended = False
    while not ended:
        ended = bool(wait([fitting], timeout=0.2).done)
        events, losses, started = ray.get(mailbox.take.remote())
        for event in events:
            observe(pickle.loads(event))
        if reported_losses < losses <= placement.retries:
            reported_losses = losses
            log.warning("A worker was lost. Resuming from the last checkpoint (%d of %d).", losses, placement.retries)
        if started:
            quiet_since = time.monotonic()
        elif time.monotonic() - quiet_since > SECONDS_BEFORE_REMINDER:
            quiet_since = time.monotonic()
            log.info("Waiting for Ray to start %s", placement)


def _work(shared_job: Any, cpus: int, mailbox: Any) -> bytes:
    """Do one worker's part. It runs in a thread, so that the worker can stop waiting for a peer that has failed."""
    device = get_device()
    is_first = collectives.rank() == 0

    def job() -> bytes:
        torch.set_num_threads(cpus)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        result = ray.get(shared_job)(device, lambda event: mailbox.post.remote(pickle.dumps(event)))
        return pickle.dumps(result if is_first else None)  # Ray Train refuses to return tensors.

    with suppress(ray.exceptions.RayActorError):  # The caller has gone.
        attempt = ray.get(mailbox.register_worker.remote())
        working = _call_in_thread(job)
        while True:
            ended = wait([working], timeout=1).done
            error = working.exception() if ended else None
            if error:
                mailbox.fail.remote(attempt, pickle.dumps(_make_portable(error)))
            if ray.get(mailbox.error.remote()):  # This returns only once every earlier event has arrived.
                break
            if ended:
                return b"" if error else working.result()
    return b""


def _make_portable(error: BaseException) -> Exception:
    """Return one of fbcc's own errors as it is, and any other as text, which always survives pickling."""
    text = "".join(traceback.format_exception(error))
    if isinstance(error, BadInput | RunFailed | CannotWrite):
        error.add_note(f"On a worker: {text}")  # Pickling keeps an error's notes, and drops its traceback.
        return error
    return RunFailed(describe_out_of_memory(error) or text)


def _call_in_thread(function: Callable[[], T]) -> Future[T]:
    """Call `function` in a thread that, unlike an executor's, does not hold the process open after an interrupt."""
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome
