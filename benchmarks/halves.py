"""Split a features file by class, so that settings are tuned on one half and reported on the other.

Usage: python benchmarks/halves.py NAME.npz      writes NAME-tune.npz and NAME-report.npz
"""

import sys

import numpy as np

arrays = dict(np.load(sys.argv[1]))
_, classes = np.unique(arrays["labels"], return_inverse=True)
for parity, half in enumerate(["tune", "report"]):
    own = {name: array[classes % 2 == parity] for name, array in arrays.items()}
    np.savez(sys.argv[1].replace(".npz", f"-{half}.npz"), **own)
