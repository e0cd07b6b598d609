"""What the platform adds to training.

Usage: python benchmarks/overhead.py train PRESET [key=value ...]   a run's tracking, checkpoints and scoring
       python benchmarks/overhead.py tune SEARCH [key=value ...]    a one-worker trial's time beyond its training
"""

import sys
import tempfile
import time
from collections import Counter

from fbcc.roots.tune import search

import fbcc
from fbcc import storage
from fbcc.config.reading import read_words
from fbcc.model import folder as model_folder
from fbcc.runs.run import Run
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
    Store.of(Workspace.at(workspace)).experiment_id("earlier")  # The database is made once, not for each run.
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


def trials(source: str, words: list[str], workspace: str) -> None:
    def explore_and_stop(plan, trials, group) -> None:
        started = time.perf_counter()
        explore(plan, trials, group)
        held = (time.perf_counter() - started) * group.at_once()
        training = sum(storage.read_record(path)["seconds"] for path in group.folder.glob("runs/*/result.json"))
        print(
            f"A trial held its core {held / len(trials):.1f} s, {(held - training) / len(trials):.1f} s beyond training"
        )
        sys.exit()

    explore, search.explore = search.explore, explore_and_stop
    fbcc.tune(source, read_words([*words, "prune.enabled=false", "scale.prefix_cache_gb=0"]), workspace=workspace)


with tempfile.TemporaryDirectory() as scratch:
    {"train": run, "tune": trials}[sys.argv[1]](sys.argv[2], sys.argv[3:], scratch)
