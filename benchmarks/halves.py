"""Split a data set by class, so that settings are tuned on one half and reported on the other.

Usage: python benchmarks/halves.py NAME.npz      writes NAME-tune.npz and NAME-report.npz
       python benchmarks/halves.py NAME          links NAME/{train,test}/CLASS into NAME-tune and NAME-report
"""

import sys
from pathlib import Path

import numpy as np

source = Path(sys.argv[1])
for parity, half in enumerate(["tune", "report"]):
    target = source.with_stem(f"{source.stem}-{half}")
    if source.is_dir():
        for split in ("train", "test"):
            (target / split).mkdir(parents=True)
            for kind in sorted((source / split).iterdir())[parity::2]:
                (target / split / kind.name).symlink_to(kind.resolve())
    else:
        arrays = dict(np.load(source))
        _, classes = np.unique(arrays["labels"], return_inverse=True)
        is_own = classes % 2 == parity
        np.savez(target, **{name: array.compress(is_own, int(name == "views")) for name, array in arrays.items()})
