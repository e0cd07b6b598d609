"""A cluster has *collapsed* when it holds almost no image. Its kind of image must then share another cluster."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

COLLAPSED_BELOW = 0.1  # of an even share of the images
WORTH_A_WARNING = 0.25  # of a task's clusters


def mark_collapsed(sizes: np.ndarray) -> np.ndarray:
    return sizes < COLLAPSED_BELOW * sizes.mean()


def describe_collapses(
    assigned: Sequence[np.ndarray], cluster_counts: Sequence[int], labels: Sequence[np.ndarray] = ()
) -> list[str]:
    """Warn of each task that lost many of its clusters. A small cluster is right for a class that is as rare."""
    warnings = []
    for task, (clusters, count, classes) in enumerate(zip_longest(assigned, cluster_counts, labels), 1):
        sizes = np.bincount(clusters, minlength=count)
        collapsed = mark_collapsed(sizes).sum()
        rare = 0 if classes is None else mark_collapsed(np.unique(classes, return_counts=True)[1]).sum()
        if collapsed - rare >= WORTH_A_WARNING * count:
            warnings.append(
                f"task {task} has collapsed: {collapsed} of its {count} clusters hold almost no image, "
                f"so its kinds share the others, of which the largest holds {sizes.max() / sizes.sum():.0%}"
            )
    return warnings
