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

import numpy as np

from fbcc.evaluation.statistics import estimate

methods = ["own"] if "--alone" in sys.argv else ["own", "kmeans"]
preset, seeds, *words = (word for word in sys.argv[1:] if word != "--alone")
figures = defaultdict(list)
with tempfile.TemporaryDirectory() as workspace:
    for seed in seeds.split(","):
        for method in methods:
            command = [sys.executable, "-m", "fbcc", "train", preset, "--json", "--workspace", workspace]
            command += [f"seed={seed}", f"data.seed={seed}", "scale.workers=0", *words]
            command += ["method.name=kmeans"] * (method == "kmeans")
            started = time.perf_counter()
            scores = json.loads(subprocess.check_output(command))["scores"]
            figures[f"{method} seconds"].append(time.perf_counter() - started)
            for name, score in scores.items():
                if "acc" in score:
                    figures[f"{method} {name}"].append(100 * score["acc"])
print(preset, *words)
for name, values in figures.items():
    mean, margin, _ = estimate(values)
    print(f"  {name:20} {mean:5.1f}" + (f" ± {margin:.1f}" if margin else ""), np.round(values, 1))
