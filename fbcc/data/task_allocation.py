"""Allocating classes' training images to tasks, where classes return and come in unequal numbers."""

import numpy as np

from fbcc.data.settings import DataSettings


def allocate_to_tasks(new_classes: list[dict[int, np.ndarray]], settings: DataSettings) -> list[np.ndarray]:
    """Return the indices of each task's training images. No image goes to two tasks.

    For each task, `new_classes` maps the labels that first appear in it to their images' indices, in a random order.
    """
    rng = settings.make_rng("dealing")
    indices_by_label = {label: indices for task in new_classes for label, indices in task.items()}
    earlier_labels: list[int] = []
    shares_by_task = []
    for task in new_classes:
        recurring = [label for label in earlier_labels if rng.random() < settings.recurring]
        labels = [*task, *recurring]
        sizes = rng.permutation(np.geomspace(1, 1 / settings.skew, len(labels)))
        shares_by_task.append(dict(zip(labels, sizes, strict=True)))
        earlier_labels += task

    # The class that is asked for most is used up. One scale for all keeps the skew exact.
    scale = 1 / max(sum(shares.get(label, 0) for shares in shares_by_task) for label in indices_by_label)
    used = dict.fromkeys(indices_by_label, 0)
    indices_by_task = []
    for shares in shares_by_task:
        taken = []
        for label, share in shares.items():
            start = used[label]
            used[label] += max(1, int(share * scale * len(indices_by_label[label]) + 1e-9))
            taken.append(indices_by_label[label][start : used[label]])
        indices_by_task.append(np.concatenate(taken))
    return indices_by_task
