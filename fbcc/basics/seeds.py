"""Random streams named by (seed, task, epoch, purpose).

No stream depends on what was drawn before it. So a checkpoint needs no generator state, and two runs on a CPU
stay identical until a setting in which they differ first matters.
"""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GLOBAL_STREAM = threading.RLock()


def derive(*name: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(name).encode()).digest()[:7])


def generator(*name: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(*name))


@contextmanager
def seeded(*name: int | str) -> Iterator[None]:
    """Seed torch's global stream, for code that takes no generator: weight initialisation and dropout.

    All threads share that stream, so they take turns.
    """
    with _GLOBAL_STREAM, torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        # `torch.manual_seed` formats a stack trace for each kind of device that is absent.
        seed = torch.manual_seed if torch.cuda.is_available() else torch.default_generator.manual_seed
        seed(derive(*name))
        yield
