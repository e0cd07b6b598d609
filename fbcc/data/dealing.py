"""Dealing classes' training images out to tasks, where classes return and come in unequal numbers."""

import numpy as np

from fbcc.data.settings import DataSettings


def deal(rows: list[dict[int, np.ndarray]], settings: DataSettings) -> list[np.ndarray]:
    """Each task's training rows, given those of its new classes in a random order. No image is dealt twice."""
    random = settings.random("dealing")
    pool = {label: own for task in rows for label, own in task.items()}
    earlier, shares = list[int](), []
    for task in rows:
        present = [*task, *(label for label in earlier if random.random() < settings.recurring)]
        sizes = random.permutation(np.geomspace(1, 1 / settings.skew, len(present)))
        shares.append(dict(zip(present, sizes, strict=True)))
        earlier += task

    # The class that is asked for most is used up. One scale for all keeps the skew exact.
    scale = 1 / max(sum(task.get(label, 0) for task in shares) for label in pool)
    dealt, used = [], dict.fromkeys(pool, 0)
    for present_shares in shares:
        taken = []
        for label, share in present_shares.items():
            start = used[label]
            used[label] += max(1, int(share * scale * len(pool[label]) + 1e-9))
            taken.append(pool[label][start : used[label]])
        dealt.append(np.concatenate(taken))
    return dealt
