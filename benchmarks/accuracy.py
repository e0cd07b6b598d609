"""A preset's scores and wall time over seeds, beside per-task k-means on the same images or frozen features.

Usage: python benchmarks/accuracy.py PRESET SEED,SEED,... [--alone] [key=value ...]
Each seed also draws its own sample, holdout and class order. --alone leaves k-means out.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from fbcc import ContinualClusterer, settings
from fbcc.config import make_config
from fbcc.data.stream import load_stream
from fbcc.evaluation.protocols import Assignment, score
from fbcc.evaluation.statistics import estimate


def k_means(result: dict, cache: Path) -> dict[str, float]:
    config = make_config(settings.flatten(result["config"]))
    tasks = load_stream(config.data, cache).tasks
    describe = ContinualClusterer.load(result["model"]).transform if config.teacher.frozen else flat
    fitted = [KMeans(task.clusters, n_init=10, random_state=config.seed).fit(describe(task.images)) for task in tasks]
    centres, found = np.concatenate([model.cluster_centers_ for model in fitted]), []
    for task, model in zip(tasks, fitted, strict=True):
        points = describe(task.scored.images)
        found.append(Assignment(model.predict(points), pairwise_distances_argmin(points, centres)))
    rows = score(found, [task.scored for task in tasks], [task.clusters for task in tasks])
    return {f"k-means {protocol}": 100 * rows[protocol]["overall"]["acc"] for protocol in ("known", "global")}


def flat(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / 255


with_rival = "--alone" not in sys.argv
preset, seeds, *words = (word for word in sys.argv[1:] if word != "--alone")
figures = defaultdict(list)
with tempfile.TemporaryDirectory() as workspace:
    for seed in seeds.split(","):
        command = ["train", preset, f"seed={seed}", f"data.seed={seed}", "scale.workers=0", *words]
        started = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-m", "fbcc", *command, "--json", "--workspace", workspace])
        row, result = {"wall seconds": time.perf_counter() - started}, json.loads(output)
        row |= {name: 100 * found["acc"] for name, found in result["scores"].items() if "acc" in found}
        for name, value in (row | (k_means(result, Path(workspace, "cache")) if with_rival else {})).items():
            figures[name].append(value)
print(preset, *words)
for name, values in figures.items():
    mean, margin, _ = estimate(values)
    print(f"  {name:15} {mean:5.1f}" + (f" ± {margin:.1f}" if margin else ""), np.round(values, 1))
