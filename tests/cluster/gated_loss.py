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
    while True:
        pattern = (gate / "closed-at").read_text()
        if not pattern or not is_stored(pattern):
            return
        report = {
            "pattern": pattern,
            "pid": os.getpid(),
            "workers": dist.get_world_size() if dist.is_initialized() else 1,
            "batch": step.features.shape[1],
            "package": fbcc.__file__,
        }
        draft = gate / f"{os.getpid()}.draft"
        draft.write_text(json.dumps(report))
        draft.replace(draft.with_suffix(".json"))
        time.sleep(0.2)


def is_stored(pattern):
    files, path = fsspec.url_to_fs(pattern, use_listings_cache=False)
    return bool(files.glob(path))
