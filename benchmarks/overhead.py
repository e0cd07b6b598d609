"""What the platform adds to training.

Usage: python benchmarks/overhead.py train PRESET [key=value ...]   a run's tracking, checkpoints and scoring
       python benchmarks/overhead.py tune SEARCH [key=value ...]    a search's time beyond its training, and its memory
"""

import os
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from fbcc.roots.tune import search

import fbcc
from fbcc.config.reading import read_words
from fbcc.model import folder as model_folder
from fbcc.runs import streams
from fbcc.runs.run import Run, shared_tasks
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store
from fbcc.tracking.tracker import Tracker
from fbcc.training import checkpoints, loop

spent = Counter()


def clocked(owner: object, name: str, part: str, clock=time.perf_counter) -> None:
    function = getattr(owner, name)

    def timed(*arguments, **options):
        started = clock()
        result = function(*arguments, **options)
        spent[part] += clock() - started
        return result

    setattr(owner, name, timed)


def run(preset: str, words: list[str], workspace: str) -> None:
    Store.for_workspace(Workspace.at(workspace)).ensure_experiment(
        "earlier"
    )  # The database is made once, not for each run.
    clocked(Run, "execute", "run")
    clocked(loop, "evaluate", "scoring")
    clocked(checkpoints, "save", "checkpoints")
    clocked(model_folder, "save", "checkpoints")
    clocked(Tracker, "close", "tracking, at the end")
    clocked(Tracker, "_keep_sending", "tracking, in its thread", time.thread_time)
    fbcc.train(preset, read_words([*words, "scale.workers=0"]), workspace=workspace)
    whole = spent.pop("run")
    for part, seconds in {**spent, "together": spent.total()}.items():
        print(f"{part:25} {seconds:5.1f} s, {seconds / whole:.1%} of {whole:.0f} s")


def whole_search(source: str, words: list[str], workspace: str) -> None:
    def embedding(*arguments):
        started = time.perf_counter()
        stream = embedded(*arguments)
        spent["embedding"] += time.perf_counter() - started
        return stream

    def trained(pattern: str) -> float:
        """Without the tasks that a run took from another."""
        runs = [(run, shared_tasks(run)) for run in Path(summary["report"]).parent.glob(f"runs/{pattern}")]
        histories = [(checkpoints.history(run / "checkpoints"), shared) for run, shared in runs]
        return sum(event.seconds for history, shared in histories for event in history if event.task not in shared)

    def watch_memory() -> None:
        while True:
            with suppress(psutil.Error):
                processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
                spent["bytes"] = max(spent["bytes"], sum(each.memory_full_info().pss for each in processes))
            time.sleep(20)

    threading.Thread(target=watch_memory, daemon=True).start()
    embedded, streams.embedded = streams.embedded, embedding
    clocked(search, "explore", "trials")
    started = time.perf_counter()
    summary = fbcc.tune(source, read_words(words), workspace=workspace)
    whole, cores = time.perf_counter() - started - spent["embedding"], os.cpu_count() or 1
    beyond = ((spent["trials"] - spent["embedding"]) * cores - trained("trial-???")) / len(summary["trials"])
    print(summary["best"]["sentence"])
    print(f"Embedding took {spent['embedding']:.0f} s, and the rest {whole:.0f} s, with {spent['bytes'] / 1e9:.1f} GB")
    print(f"Training and scoring were {trained('*') / cores / whole:.0%} of the cores' time after embedding")
    print(f"A trial held its core {beyond:.1f} s beyond its training and scoring")


with tempfile.TemporaryDirectory() as scratch:
    {"train": run, "tune": whole_search}[sys.argv[1]](
        sys.argv[2], sys.argv[3:], os.environ.get("FBCC_WORKSPACE", scratch)
    )
