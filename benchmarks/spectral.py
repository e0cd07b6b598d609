"""Time and peak memory of the `spectral` protocol's clustering on one large task.

Usage: python benchmarks/spectral.py FASHION_MNIST_FOLDER CLASSES IMAGES_A_CLASS
The features are pixels, which are wider than ResNet-18's.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import torch

from fbcc.data.cutting import load_stream
from fbcc.data.settings import DataSettings
from fbcc.evaluation.metrics import matched
from fbcc.grouping.neighbours import nearest_neighbours
from fbcc.grouping.partition import spectral_partition

folder, classes, each = sys.argv[1:]
with tempfile.TemporaryDirectory() as cache:
    settings = DataSettings(name="fashion-mnist", path=folder, tasks=[classes], per_class=each)
    (task,) = load_stream(settings, Path(cache)).tasks
started = time.perf_counter()
found = spectral_partition(nearest_neighbours(torch.tensor(task.inputs).flatten(1) / 255), task.clusters, seed=0)
seconds, megabytes = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
accuracy = matched(found.numpy(), task.scored.labels).mean()
print(f"{len(found):,} images, {classes} clusters: {seconds:.1f} s, {megabytes} MB in all, accuracy {accuracy:.3f}")
