"""The plug-in behind `Gate`: a loss that holds training still while the gate is closed."""

import json
import os
import time
from pathlib import Path

import fsspec
import torch.distributed as dist

import fbcc


@fbcc.loss("gated")
def gated(step):
    if "GATE" in os.environ:
        wait_at(Path(os.environ["GATE"]), step)
    return 0.01 * step.features.square().mean()


def wait_at(gate, step):
    closed_at = gate / "closed-at"
    pattern = closed_at.read_text()
    while pattern and is_stored(pattern):
        report(gate, pattern, step)
        while closed_at.read_text() == pattern:
            time.sleep(0.1)
        pattern = closed_at.read_text()


def report(gate, pattern, step):
    facts = {
        "pattern": pattern,
        "pid": os.getpid(),
        "workers": dist.get_world_size() if dist.is_initialized() else 1,
        "batch": step.features.shape[1],
        "package": fbcc.__file__,
    }
    draft = gate / f"{os.getpid()}.draft"
    draft.write_text(json.dumps(facts))
    draft.replace(draft.with_suffix(".json"))


def is_stored(pattern):
    files, path = fsspec.url_to_fs(pattern, use_listings_cache=False)
    return bool(files.glob(path))
