"""A backbone: the frozen network that may stand in front of a method, and turn its images into rows."""

import hashlib
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from fbcc import storage
from fbcc.basics import seeds
from fbcc.basics.allocator import keep_freed_memory
from fbcc.networks.encoder import Encoder, check_input_size
from fbcc.networks.precision import configure_device, has_fast_bfloat16
from fbcc.networks.pretrained import PretrainedEncoder
from fbcc.networks.shortcuts import convert_to_channels_last, skip_unused_tokens
from fbcc.networks.sizes import count_parameters, count_stored_bytes
from fbcc.networks.teachers import TeacherSettings, build_teacher
from fbcc.networks.weights import serialise


class Backbone:
    """A frozen network. It is no module of its model, so checkpoints and undoing never copy its weights."""

    def __init__(self, network: Encoder):
        self.network = network.requires_grad_(False).eval()
        convert_to_channels_last(network)
        skip_unused_tokens(network)
        self.width = network.width
        self.parameter_count = count_parameters(network)
        self.bytes = count_stored_bytes(network)

    @classmethod
    def new(cls, settings: TeacherSettings, channels: int, size: int, seed: int) -> "Backbone":
        """Build a backbone with its pretrained weights, if it has any. Every model of a process then shares one."""
        if not settings.pretrained:
            return cls.untrained(settings, channels, size, seed)
        file = Path(settings.file) if settings.file else None
        changed = file.stat().st_ctime_ns if file and file.exists() else None
        return _load_pretrained(settings.timm_name, settings.file, settings.input_size, settings.crop, changed)

    @classmethod
    def untrained(cls, settings: TeacherSettings, channels: int, size: int, seed: int) -> "Backbone":
        with seeds.seeded(seed, 0, "teacher"):
            return cls(build_teacher(settings, channels, size))

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the backbone's weights file."""
        return hashlib.sha256(serialise(self.network.state_dict())).hexdigest()

    @cached_property
    def digest(self) -> str:
        """A digest that is equal for backbones that give the same features."""
        return hashlib.sha256(f"{self.network!r} {self.checksum}".encode()).hexdigest()

    def save(self, file: Path, copies: Iterable[Path] = ()) -> None:
        """Write the weights, unless `file` holds them already, or can link to one of the `copies` that may exist."""
        if storage.is_local(file) and not file.exists() and (copy := next(filter(Path.exists, copies), None)):
            storage.link_or_copy(copy, file)
        content = serialise(self.network.state_dict())
        if not (file.exists() and file.read_bytes() == content):
            storage.write(file, content)

    @torch.no_grad()
    def features(self, pixels: np.ndarray, device: torch.device, *, fast: bool = False) -> np.ndarray:
        """Compute (B, width) rows from uint8 (B, C, S, S). `fast` computes in bfloat16 where that is faster."""
        configure_device(device)
        keep_freed_memory()
        images = torch.tensor(pixels, device=device) / 255
        with torch.autocast(device.type, torch.bfloat16, enabled=fast and has_fast_bfloat16(device)):
            return self.network.to(device)(images).float().cpu().numpy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It never changes.


class StoredBackbone(Backbone):
    """A backbone without its network, for runs whose rows have been computed. It knows its sizes and its file."""

    def __init__(self, backbone: Backbone, file: Path):
        backbone.save(file)
        self.file, self.checksum = file, backbone.checksum
        self.width, self.parameter_count, self.bytes = backbone.width, backbone.parameter_count, backbone.bytes

    def save(self, file: Path, copies: Iterable[Path] = ()) -> None:
        storage.link_or_copy(self.file, file)


@lru_cache(maxsize=2)
def _load_pretrained(
    name: str, file: str | None, input_size: int | None, crop: bool, file_changed: int | None
) -> Backbone:
    network = PretrainedEncoder(name, file, input_size, crop=crop)
    check_input_size(network, 3, network.input_size, f"teacher.arch={name}")
    network.fetch_weights()
    return Backbone(network)
