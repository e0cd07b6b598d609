"""A metric of your own: fbcc train digits plugins=[examples/metric.py] then also prints `purity`."""

import numpy as np

import fbcc


@fbcc.metric("purity")
def purity(truth: np.ndarray, found: np.ndarray) -> float:
    """The share of images that belong to the commonest class of their cluster."""
    commonest = [np.bincount(truth[found == cluster]).max() for cluster in np.unique(found)]
    return sum(commonest) / len(truth)
