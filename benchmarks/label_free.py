"""Rank correlation of the label-free score with accuracy, over the trials of a finished search.

Usage: python benchmarks/label_free.py WORKSPACE/searches/NAME
"""

import json
import sys
from pathlib import Path

from scipy.stats import spearmanr

runs = [json.loads(path.read_bytes())["scores"] for path in Path(sys.argv[1]).glob("runs/trial-???/result.json")]
for way in ("", "heads/"):
    label_free = [scores[f"{way}label_free"]["score"] for scores in runs]
    for protocol in ("global", "known"):
        accuracy = [scores[way + protocol]["acc"] for scores in runs]
        chosen = accuracy[label_free.index(max(label_free))]
        print(
            f"{way + protocol:13} n={len(runs)}  Spearman {spearmanr(label_free, accuracy).statistic:.2f}  "
            f"accuracy {min(accuracy):.3f} to {max(accuracy):.3f}, {chosen:.3f} for the top label-free trial"
        )
