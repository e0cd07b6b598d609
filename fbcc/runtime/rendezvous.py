"""How the workers of an embedded cluster find each other.

torch's usual meeting point listens on every network interface and looks its peers up in DNS. Workers on one
machine can meet in a file instead.
"""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import config as ray_torch


class FileBackend(ray_torch._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(ray_torch._set_torch_distributed_env_vars)
        shared = {
            "backend": backend_config.backend,
            "world_size": len(worker_group),
            "init_method": f"file://{backend_config.folder}/{uuid.uuid4().hex}",
            "timeout_s": backend_config.timeout_s,
        }
        join = ray_torch._setup_torch_process_group
        ray.get([worker_group.execute_single_async(r, join, world_rank=r, **shared) for r in range(len(worker_group))])


@dataclass
class MeetInFile(ray_torch.TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[FileBackend]:
        return FileBackend
