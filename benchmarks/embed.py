"""Embed class folders once with the `photos` preset's teacher, so that many streams can be cut from them.

Usage: python benchmarks/embed.py FOLDER TRAIN TEST OUT.npz [key=value ...]
FOLDER holds train/CLASS/ and test/CLASS/. At most TRAIN and TEST images of each class are drawn.
"""

import sys
from pathlib import Path

import numpy as np

from fbcc.config.reading import parse_overrides
from fbcc.data.entries import list_entries, read_batches
from fbcc.photos.learning.settings import build_new_model

folder, train, test, out, *words = sys.argv[1:]
random, files = np.random.default_rng(0), []
for part, most in (("train", train), ("test", test)):
    for kind in sorted(Path(folder, part).iterdir()):
        files += list(random.permutation(list_entries(kind))[: int(most)])

model, _ = build_new_model("photos", parse_overrides(words), files)
rows = np.concatenate(
    [model.prepare_inputs(pixels) for _, pixels in read_batches(files, model.shape, skip_damaged=False)]
)
embeddings = rows / np.linalg.norm(rows, axis=1, keepdims=True)
labels, is_test = zip(*((file.parent.name, file.parent.parent.name == "test") for file in files), strict=True)
np.savez(out, embeddings=embeddings, labels=labels, is_test=is_test)
