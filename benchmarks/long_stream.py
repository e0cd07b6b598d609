"""Whether learning slows down as batches add up.

Usage: python benchmarks/long_stream.py FILE.npz ROWS
FILE is from benchmarks/embed.py. Each of 100 batches has ROWS rows, drawn from Gaussians with its classes' moments.
"""

import sys
import time

import numpy as np

import fbcc

real, classes = (np.load(sys.argv[1])[key] for key in ("embeddings", "labels"))
random, kinds = np.random.default_rng(0), [real[classes == kind] for kind in np.unique(classes)]


def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
    labels = random.integers(len(kinds), size=count)
    owns = (kinds[label] for label in labels)
    rows = [own.mean(0) + random.standard_normal(len(own)) @ (own - own.mean(0)) / len(own) ** 0.5 for own in owns]
    return np.array(rows, np.float32), labels


model, test, seconds = fbcc.ContinualClusterer(preset="embeddings"), draw(2000), []
for batch in range(1, 101):
    rows, started = draw(int(sys.argv[2]))[0], time.process_time()
    model.partial_fit(rows)
    seconds.append(time.process_time() - started)
    if batch in (10, 30, 100):
        print(f"batch {batch}: {np.mean(seconds[-3:]):.2f} s, {len(model.names_)} clusters, {model.score(*test):.1%}")
