"""Embed class folders once with the `photos` preset's teacher, so that many streams can be cut from them.

Usage: python benchmarks/embed.py FOLDER TRAIN TEST OUT.npz
FOLDER holds train/CLASS/ and test/CLASS/. At most TRAIN and TEST images of each class are drawn.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from fbcc.data.entries import listed
from fbcc.learning import settings as revising
from fbcc.model.prediction import batches

folder, train, test, out = sys.argv[1:]
random, files = np.random.default_rng(0), []
for part, most in (("train", train), ("test", test)):
    for kind in sorted(Path(folder, part).iterdir()):
        files += list(random.permutation(listed(kind))[: int(most)])

model = revising.begin("photos", {})[0].eval()
with torch.no_grad():
    embeddings = torch.cat([model.method.embed(images) for _, images in batches(model, files)])
labels, is_test = zip(*((file.parent.name, file.parent.parent.name == "test") for file in files), strict=True)
np.savez(out, embeddings=embeddings.numpy(), labels=labels, is_test=is_test)
