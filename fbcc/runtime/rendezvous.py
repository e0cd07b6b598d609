"""A rendezvous through which the workers of an embedded cluster find each other.

torch's usual meeting point listens on every network interface and looks its peers up in DNS. Workers on one
machine can meet in a file instead.
"""

import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


class FileBackend(Backend):
    share_cuda_visible_devices = True  # As in Ray's own backend for torch: NCCL must see its peers' GPUs.

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        address = f"file://{backend_config.folder}/{uuid.uuid4().hex}"
        timeout = timedelta(seconds=backend_config.timeout_s)

        def join(rank: int, workers: int) -> None:
            dist.init_process_group(backend_config.backend, address, timeout, workers, rank)

        workers = len(worker_group)
        ray.get([worker_group.execute_single_async(rank, join, rank, workers) for rank in range(workers)])


@dataclass
class FileRendezvousConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[FileBackend]:
        return FileBackend
