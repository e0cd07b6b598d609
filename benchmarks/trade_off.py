"""Accuracy against parameters kept, for each way to assign an image, from finished `student-count` studies.

Usage: python benchmarks/trade_off.py OUT.png WORKSPACE/studies/NAME ...
The heads and experts were scored in the same runs. Their parameters are those of a model that keeps them alone.
"""

import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from fbcc import storage
from fbcc.config.keys import flatten
from fbcc.evaluation.statistics import estimate
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.runs.config import make_config

WAYS = {"experts": "experts/global", "carried": "global", "heads": "heads/global"}

out, *studies = sys.argv[1:]
figure = Figure(figsize=(4.6 * len(studies), 3.6), layout="constrained")
for axes, study in zip(figure.subplots(1, len(studies), squeeze=False, sharey=True)[0], studies, strict=True):
    by_students = defaultdict(list)
    for file in Path(study).glob("*/seed-*/result.json"):
        result, model = storage.read_record(file), model_folder.load(file.parent / "model")
        by_students[result["config"]["method"]["students"]].append(result["scores"])
    for way, protocol in WAYS.items():
        points = []
        for students, runs in sorted(by_students.items()):
            config = make_config(flatten(result["config"]), {"method.assignment": way, "method.students": students})
            size = Model(config, model.shape).grow_to(model.structure()).parameter_counts()["total"]
            mean, margin, _ = estimate([100 * scores[protocol]["acc"] for scores in runs])
            points.append((size / 1000, mean, margin))
            print(f"{config.data.name} {way} M={students}: {size:,} parameters, {mean:.1f} ± {margin:.1f}")
        axes.errorbar(*zip(*points, strict=True), marker="o", markersize=4, capsize=2, label=way)
    axes.set(title=f"{config.data.name}, M = {min(by_students)} to {max(by_students)}", ylim=(0, 100))
    axes.set(xlabel="thousands of parameters kept", ylabel="accuracy, %")
    axes.label_outer()
    axes.grid(alpha=0.3)
axes.legend(loc="lower right", ncols=3)
figure.savefig(out, dpi=110)
