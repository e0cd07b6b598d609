"""What the platform adds to the training and scoring of a search.

Usage: python benchmarks/overhead.py SEARCH [key=value ...]

It reads only the public interface and the stored files, and times the backbone, so it can measure any release.
"""

import json
import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

STARTED = time.time()

import psutil  # noqa: E402
import yaml  # noqa: E402
from safetensors import safe_open  # noqa: E402

import fbcc  # noqa: E402
from fbcc.networks.backbone import Backbone  # noqa: E402

SECONDS_BETWEEN_SAMPLES = 5


class Meter:
    """The time that the backbone takes, and the peak memory of all processes while it is not running."""

    def __init__(self):
        self.embedding_seconds, self.last_embedded, self.peak_bytes = 0.0, 0.0, 0
        compute = Backbone.features

        def timed(*arguments, **options):
            started = time.time()
            rows = compute(*arguments, **options)
            self.last_embedded = time.time()
            self.embedding_seconds += self.last_embedded - started
            return rows

        Backbone.features = timed
        threading.Thread(target=self.watch_memory, daemon=True).start()

    def watch_memory(self):
        while True:
            time.sleep(SECONDS_BETWEEN_SAMPLES)
            if time.time() - self.last_embedded > SECONDS_BETWEEN_SAMPLES:
                with suppress(psutil.Error):
                    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
                    self.peak_bytes = max(self.peak_bytes, sum(each.memory_full_info().pss for each in processes))


def read_events(run):
    """Return the events of the tasks that a run did not take from another."""
    shared = json.loads((run / "shared.json").read_text())["tasks"] if (run / "shared.json").exists() else []
    with safe_open(max(run.glob("checkpoints/task-*")), "np") as checkpoint:
        history = json.loads(checkpoint.metadata()["fbcc"])["history"]
    return [event for event in history if event["task"] not in shared]


def count_seconds(events):
    return sum(event["seconds"] for event in events)


def main(source, words, workspace):
    meter, cores = Meter(), os.cpu_count()
    settings = {key: yaml.safe_load(value) for key, value in (word.split("=", 1) for word in words)}
    summary = fbcc.tune(source, settings, workspace=workspace)
    seconds = time.time() - STARTED - meter.embedding_seconds

    runs = {run.name: read_events(run) for run in Path(summary["folder"]).glob("runs/*")}
    trials = [events for name, events in runs.items() if "seed" not in name]
    # From the first trial's first step to each core's last event, so that starting up is not shared among the trials.
    began = sorted(events[0]["at"] - events[0]["seconds"] for events in trials)[:cores]
    ended = sorted(events[-1]["at"] for events in trials)[-cores:]
    beyond = (sum(ended) - sum(began) - sum(map(count_seconds, trials))) / (len(trials) - cores)
    trained = sum(map(count_seconds, runs.values()))

    print(summary["best"]["sentence"])
    print(f"Embedding took {meter.embedding_seconds:.0f} s, which the figures below leave out")
    print(f"{len(trials)} trials and {len(runs) - len(trials)} reruns took {seconds:.0f} s")
    print(f"Training and scoring were {trained:.0f} s, or {trained / cores / seconds:.0%} of the cores' time")
    print(f"All processes together held at most {meter.peak_bytes / 1e9:.1f} GB")
    print(f"A core spent {beyond:.2f} s between one trial's training and scoring and the next's")


with tempfile.TemporaryDirectory() as scratch:
    main(sys.argv[1], sys.argv[2:], os.environ.get("FBCC_WORKSPACE", scratch))
