"""Time and peak memory of `fbcc learn` on many embeddings, and whether it finds a kind that is 0.1% of them.

Usage: python benchmarks/many_embeddings.py FILE.npz ROWS SEED,SEED,...
FILE is from benchmarks/embed.py. Each seed draws 21 of its classes, and makes rows from Gaussians with their means and
covariances. A kind is found if one cluster holds over half of its rows, and over half of that cluster's rows are its.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fbcc

KINDS, RARE, AT_ONCE = 21, 0.001, 20_000
real, classes = (np.load(sys.argv[1])[key] for key in ("embeddings", "labels"))
rows = int(sys.argv[2])


def draw(kinds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    made = np.empty((len(kinds), real.shape[1]), np.float32)
    for kind in np.unique(kinds):
        own = real[classes == kind]
        weights = random.standard_normal((np.sum(kinds == kind), len(own)), np.float32) / len(own) ** 0.5
        made[kinds == kind] = own.mean(axis=0) + weights @ (own - own.mean(axis=0))
    return made


for seed in sys.argv[3].split(","):
    random = np.random.default_rng(int(seed))
    rare, *common = random.choice(np.unique(classes), KINDS, replace=False)
    kinds = random.permutation(np.append(random.choice(common, rows - round(RARE * rows)), [rare] * round(RARE * rows)))
    with tempfile.TemporaryDirectory() as scratch:
        with (file := Path(scratch, "rows.npy")).open("wb") as content:
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, real.shape[1])}
            np.lib.format.write_array_header_1_0(content, header)
            for start in range(0, rows, AT_ONCE):
                content.write(draw(kinds[start : start + AT_ONCE], random).data)
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "fbcc", "learn", Path(scratch, "model"), file], stdout=subprocess.DEVNULL
        )
        peak, seconds = os.wait4(process.pid, 0)[2].ru_maxrss / 2**20, time.perf_counter() - started
        model = fbcc.ContinualClusterer.load(Path(scratch, "model"))

    sizes = {each["cluster"]: each["images"] for each in model.info()["clusters"]}
    chosen = np.bincount(model.predict(draw(np.repeat(rare, 1000), random)))
    recall = chosen.max() / 1000
    purity, others = min(1, recall * RARE * rows / sizes[chosen.argmax()]), random.choice(common, 5000)
    print(
        f"{rows:,} rows, seed {seed}: {seconds:.0f} s, {peak:.1f} GB, {len(sizes)} clusters, common kinds "
        f"{model.score(draw(others, random), others):.0%}; the rare {rare}: recall {recall:.0%}, purity {purity:.0%}",
        flush=True,
    )
