"""How TPE compares with random search, and how many trials a warm start saves.

Usage: python benchmarks/samplers.py SEARCH OLD.npz NEW.npz TRIALS SEEDS [key=value ...]
Each sampler seed searches NEW.npz three times, one trial after another and without pruning. The warm start begins from
a search of OLD.npz. All runs train with one seed, so only the sampler differs.
"""

import logging
import sys
import tempfile
from dataclasses import replace

import numpy as np
from fbcc.roots.tune import loading
from fbcc.roots.tune.looks import NO_LOOKS
from fbcc.roots.tune.precedents import WarmStart
from fbcc.roots.tune.sampler import Sampler
from fbcc.roots.tune.trials import Trial, rank_trials

import fbcc
from fbcc.config.reading import parse_overrides
from fbcc.evaluation.results import flatten_metrics
from fbcc.evaluation.statistics import Score, estimate_mean
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace

source, old, new, count, seeds = sys.argv[1:6]
given = parse_overrides([*sys.argv[6:], f"trials={count}", "scale.workers=0", "tracking.enabled=false"])
logging.basicConfig(level=logging.ERROR)


def search(path: str, seed: int, sampler: str = "tpe", warm_start: WarmStart | None = None) -> list[Trial]:
    loaded = loading.load(source, given | {"data.path": path, "seed": seed, "sampler": sampler}, streams)
    asking, trials = Sampler(replace(loaded, warm_start=warm_start), []), []
    for number in range(loaded.trials):
        trial = asking.ask(number)
        settings = loaded.config(trial.chosen).flat() | {"seed": 0, "name": None}
        values = flatten_metrics(fbcc.train(settings, workspace=scratch))
        trial.state, trial.values = "complete", {name: values[name] for name in loaded.objectives}
        asking.tell(trial)
        trials.append(trial)
    return trials


def best_so_far(trials: list[Trial]) -> np.ndarray:
    return 100 * np.maximum.accumulate([next(iter(trial.values.values())) for trial in trials])


def shown(values: list[float]) -> str:
    mean, margin, _ = estimate_mean(list(map(Score, values)))
    return f"{mean:.1f} ± {margin:.1f}"


with tempfile.TemporaryDirectory() as scratch:
    streams, curves = Streams(Workspace.locate(scratch)), {"random": [], "tpe": [], "warm": []}
    for seed in range(1, 1 + int(seeds)):
        earlier = search(old, 100 + seed)
        objectives = list(earlier[0].values)
        warm_start = WarmStart("old", objectives, rank_trials(earlier, objectives), NO_LOOKS, "", {})
        for name, options in {"random": {"sampler": "random"}, "tpe": {}, "warm": {"guide": warm_start}}.items():
            curves[name].append(best_so_far(search(new, seed, **options)))

looks = [1, 4, int(count) // 2, int(count)]
for name, own in curves.items():
    print(name, *(f"after {trials}: {shown([curve[trials - 1] for curve in own])}" for trials in looks), sep="  ")
print("tpe less random:", shown([a[-1] - b[-1] for a, b in zip(curves["tpe"], curves["random"], strict=True)]))
means = {name: np.mean(own, axis=0) for name, own in curves.items()}
for trials in looks[2:]:
    reached = np.flatnonzero(means["warm"] >= means["tpe"][trials - 1])
    print(f"A warm start has TPE's mean of {trials} trials after", reached[0] + 1 if len(reached) else "more")
