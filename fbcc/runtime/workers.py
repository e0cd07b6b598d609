"""Training on Ray Train workers. Their events come back to the caller, who alone tracks and displays."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

import ray
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer, get_device

from fbcc import collectives
from fbcc.errors import RunFailed
from fbcc.runtime.placement import Placement
from fbcc.training.events import Event, Observer

T = TypeVar("T")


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


def on_workers(job: Callable[[torch.device, Observer], T], placement: Placement, folder: Path, observe: Observer) -> T:
    """Run `job` on every worker of a TorchTrainer (gloo on CPUs, NCCL on GPUs), and return the first one's result.

    The job and its images travel through Ray's object store. Every resource is free again on return.
    """
    mailbox = Mailbox.remote()  # type: ignore[attr-defined]
    shared_job = ray.put(job)

    def post(event: Event) -> None:
        if collectives.rank() == 0:
            mailbox.put.remote(pickle.dumps(event))

    def work() -> T | None:
        torch.set_num_threads(placement.cpus)
        result = ray.get(shared_job)(get_device(), post)
        ray.get(mailbox.put.remote(b""))  # Returns once every earlier event has arrived.
        return result if collectives.rank() == 0 else None

    resources = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
    trainer = TorchTrainer(
        work,
        scaling_config=ScalingConfig(
            num_workers=placement.workers, use_gpu=bool(placement.gpus), resources_per_worker=resources
        ),
        run_config=RunConfig(
            name="ray", storage_path=str(folder), failure_config=FailureConfig(controller_failure_limit=2)
        ),
    )

    # In the main thread, `fit` would take over Ctrl-C and exit with status 0.
    outcome: Future[Any] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    fitting = threading.Thread(target=fit, daemon=True)
    fitting.start()
    try:
        while fitting.is_alive():
            fitting.join(0.25)
            for event in filter(None, ray.get(mailbox.take.remote())):
                observe(pickle.loads(event))
        return outcome.result().return_value
    except TrainingFailedError as error:
        causes = getattr(error, "worker_failures", {}).values()
        raise next((cause for cause in causes if isinstance(cause, RunFailed)), RunFailed(str(error))) from error
    finally:
        ray.kill(mailbox)
