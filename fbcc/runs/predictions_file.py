"""The file in a run's folder that says which images were scored after its last task, and in which clusters."""

import gzip
import json
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.data.stream import Stream
from fbcc.evaluation.predictions import decode
from fbcc.evaluation.protocols import Evaluation

FILE = "predictions.json.gz"
COLUMNS = ("image", "task", "label", "cluster", "reserved")


def write(folder: Path, stream: Stream, evaluation: Evaluation, *, only_reserved: bool) -> None:
    if "clusters" not in evaluation:  # An earlier release finished the last task.
        return
    columns: dict[str, list[Any]] = {name: [] for name in COLUMNS}
    tasks = [task for trained in stream.tasks for task in trained.scored_tasks]
    for subset, clusters in evaluation["clusters"].items():
        columns["cluster"] += decode(clusters).tolist()
        for number, task in enumerate(tasks, 1):
            sample = task.reserved if subset else task.scored
            if not (sample and sample.ids):  # `fbcc learn` keeps nothing about single images.
                return
            columns["image"] += sample.ids.names.tolist()
            columns["label"] += sample.ids.classes.tolist()
            columns["task"] += [number] * len(sample.inputs)
            columns["reserved"] += [bool(subset) or only_reserved] * len(sample.inputs)
    storage.write(folder / FILE, gzip.compress(json.dumps(columns).encode(), compresslevel=6, mtime=0))


def read(folder: Path) -> dict[str, list[Any]]:
    with storage.errors_as_bad_input(folder / FILE, "read"):
        return json.loads(gzip.decompress((folder / FILE).read_bytes()))
