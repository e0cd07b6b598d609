"""Streams of embeddings, beside k-means and EVoC on all of a stream's images at once.

Usage: python benchmarks/streams.py FOLDER SEED,SEED,... [key=value ...]
FOLDER holds any of cifar10.npz, grocery.npz and cifar100.npz, from benchmarks/embed.py. Each seed is another stream.
EVoC (Tutte Institute, BSD) is not one of fbcc's dependencies: pip install evoc
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from evoc import EVoC
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier

import fbcc
from fbcc.config.reading import parse_overrides
from fbcc.data.cutting import load_stream
from fbcc.data.settings import DataSettings
from fbcc.evaluation.metrics import mark_correct
from fbcc.evaluation.statistics import Score, estimate_mean
from fbcc.model import folder as model_folder
from fbcc.model.prediction import predict_inputs

RECURRING = {"data.recurring": 0.5, "data.skew": 4, "data.clusters": "auto"}
FINENESS = np.geomspace(0.3, 4, 8)

logging.basicConfig(level=logging.ERROR)
folder, seeds, given = Path(sys.argv[1]), sys.argv[2].split(","), parse_overrides(sys.argv[3:])


def run(file: Path, seed: str, settings: dict, workspace: str) -> dict:
    data = {"data.path": file, "data.holdout": "test", "data.class_order": "shuffled", "data.seed": seed}
    plain = {"seed": seed, "scale.workers": 0, "tracking.enabled": False, "scoring.spectral": False}
    return fbcc.train("embeddings", data | plain | settings | given, workspace=workspace)


def figures(result: dict, strangers: np.ndarray | None) -> dict[str, float]:
    tasks = load_stream(DataSettings(**result["config"]["data"]), Path(workspace)).tasks
    train = np.concatenate([task.inputs for task in tasks])
    test, labels = (np.concatenate(each) for each in zip(*(task.scored[:2] for task in tasks), strict=True))
    model = model_folder.load(Path(result["model"]))
    found = predict_inputs(model, test)
    dense = EVoC(random_state=0).fit_predict(train)
    assigned = {
        "fbcc": np.array([each.cluster for each in found]),
        "k-means": KMeans(len(set(labels)), n_init=10, random_state=0).fit(train).predict(test),
        "EVoC": KNeighborsClassifier(1).fit(train[dense >= 0], dense[dense >= 0]).predict(test),
    }
    values = {name: 100 * mark_correct(clusters, labels).mean() for name, clusters in assigned.items()}
    values |= {"ARI": 100 * result["scores"]["global"]["ari"], "clusters": result["clusters"], "images": len(train)}
    values |= {name: 100 * np.mean([getattr(each, name) for each in found]) for name in ("confidence", "unfamiliar")}
    if strangers is not None:
        known, unseen = (model(torch.tensor(rows)).remoteness.amin(dim=1).numpy() for rows in (test, strangers))
        values["strangers flagged"] = 100 * np.mean(unseen > 1)
        values["at 5% of known ones"] = 100 * np.mean(unseen > np.quantile(known, 0.95))
    return values


def show(title: str, by_seed: list[dict[str, float]]) -> None:
    found = {name: estimate_mean([Score(each[name]) for each in by_seed]) for name in by_seed[0]}
    print(
        f"{title}:",
        ", ".join(f"{name} {each.mean:.1f} ± {each.margin:.1f}" for name, each in found.items()),
        flush=True,
    )


def rank_correlation(file: Path, seed: str) -> dict[str, float]:
    scores = [run(file, seed, RECURRING | {"clustering.fineness": each}, workspace)["scores"] for each in FINENESS]
    blind, true = [each["label_free"]["score"] for each in scores], [each["global"]["acc"] for each in scores]
    return {
        "Spearman x 100": 100 * spearmanr(blind, true).statistic,
        "chosen": 100 * true[np.argmax(blind)],
        "best": 100 * max(true),
    }


with tempfile.TemporaryDirectory() as workspace:
    for file in sorted(folder.glob("*.npz")):
        others = folder / "cifar100.npz"
        strangers = np.load(others)["embeddings"] if file.stem == "cifar10" and others.exists() else None
        for title, settings in (("recurring", RECURRING), ("disjoint", {})):
            show(f"{file.stem}, {title}", [figures(run(file, seed, settings, workspace), strangers) for seed in seeds])
        if file.stem == "grocery":
            show("grocery, label-free", [rank_correlation(file, seed) for seed in seeds])
