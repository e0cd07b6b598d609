"""How near confidence is to held-out accuracy, and what five rounds of 20 corrections add to accuracy.

Usage: python benchmarks/corrections.py FILE.npz SEED,SEED,...
FILE is from benchmarks/embed.py, and each seed is another stream. A pretended user names clusters after the classes
that they match among the training images, merges none, and corrects 20 of those that are wrong in each round.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import normalize

import fbcc
from fbcc.data.cutting import load_stream
from fbcc.data.settings import DataSettings
from fbcc.evaluation.statistics import Score, estimate_mean

STREAMS = {"recurring": {"data.recurring": 0.5, "data.skew": 4, "data.clusters": "auto"}, "disjoint": {}}

logging.basicConfig(level=logging.ERROR)
file, seeds = sys.argv[1], sys.argv[2].split(",")
embeddings, classes, is_test = (np.load(file)[key] for key in ("embeddings", "labels", "is_test"))
embeddings = normalize(embeddings.astype(np.float32))


def measure(seed: str, settings: dict, workspace: str) -> tuple[float, ...]:
    data = {"data.path": file, "data.holdout": "test", "data.class_order": "shuffled", "data.seed": seed}
    plain = {"seed": seed, "scale.workers": 0, "tracking.enabled": False, "scoring.spectral": False}
    result = fbcc.train("embeddings", data | plain | settings, workspace=workspace)
    tasks = load_stream(DataSettings(**result["config"]["data"]), Path(workspace)).tasks
    seen = np.concatenate([task.inputs for task in tasks])
    truth, model = classes[(seen @ embeddings.T).argmax(axis=1)], fbcc.ContinualClusterer.load(result["model"])
    before, chosen = model.score(embeddings[is_test], classes[is_test]), model.predict(seen)
    learned_before = model.score(seen, truth)
    confidence = model.predict_proba(embeddings[is_test]).max(axis=1).mean()

    shared = contingency_matrix(chosen, truth)
    for row, column in zip(*linear_sum_assignment(shared, maximize=True), strict=True):
        if shared[row, column]:
            model.name(np.unique(chosen)[row], str(np.unique(truth)[column]))
    rng = np.random.default_rng(int(seed))
    for _ in range(5):
        is_wrong = np.array([model.names_[number] for number in model.predict(seen)]) != truth
        wrong = rng.permutation(np.flatnonzero(is_wrong))[:20]
        if len(wrong):
            model.correct(seen[wrong], truth[wrong])
    after = model.score(embeddings[is_test], classes[is_test])
    return confidence, before, after - before, model.score(seen, truth) - learned_before


with tempfile.TemporaryDirectory() as scratch:
    for title, settings in STREAMS.items():
        measured = 100 * np.array([measure(seed, settings, scratch) for seed in seeds])
        found = dict(zip(("confidence", "accuracy", "held-out gain", "learned gain"), measured.T, strict=True))
        estimates = {name: estimate_mean(list(map(Score, values))) for name, values in found.items()}
        print(title, *(f"{name} {mean:.1f} ± {margin:.1f}" for name, (mean, margin, _) in estimates.items()))
