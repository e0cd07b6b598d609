"""Splitting each group of images into those that train, those that are scored, and those that are reserved."""

import numpy as np

from fbcc.basics import seeds
from fbcc.data.columns import MISSING
from fbcc.data.datasets import RawDataset
from fbcc.data.groups import find_groups
from fbcc.data.settings import DataSettings
from fbcc.data.task_allocation import allocate_to_tasks


class Splitter:
    def __init__(self, source: RawDataset, settings: DataSettings):
        self.is_test, self.settings = source.is_test, settings
        self.groups = find_groups(source, settings)
        self.is_scorable = (source.labels != MISSING) | (not settings.labelled)
        """A mask that is false for the unlabelled images of labelled data."""

    def list_groups(self) -> list[int]:
        return np.unique(self.groups[self.groups != MISSING]).tolist()

    def list_drawable(self, group: int) -> np.ndarray:
        """Return the indices of the group's images that some value of `data.draw` takes."""
        shuffled, _ = self._shuffle(group)
        return shuffled if self.settings.redraw_cap else shuffled[: self.settings.per_class]

    def choose_subsets(self, groups_by_task: list[list[int]], *, only_labelled: bool) -> list[np.ndarray]:
        """Return the indices of each task's training, scored and reserved images in turn."""
        count = len(groups_by_task)
        keep = np.linspace(1, 0.1, count)[::-1] if self.settings.imbalanced else np.ones(count)
        splits = [
            {group: self._split(group, share) for group in groups}
            for groups, share in zip(groups_by_task, keep, strict=True)
        ]
        dealt = allocate_to_tasks(
            [{group: split[0] for group, split in task.items()} for task in splits], self.settings
        )
        # Each subset is in the source's order, so that it betrays no label. A group is scored in its first task.
        subsets: list[np.ndarray] = []
        for training, task_splits in zip(dealt, splits, strict=True):
            _, *held_out = map(np.concatenate, zip(*task_splits.values(), strict=True))
            subsets += map(np.sort, [training[self.is_scorable[training]] if only_labelled else training, *held_out])
        return subsets

    def mark_reserved_training(self) -> np.ndarray:
        """Return a mask of the images to reserve without a holdout. Any cap or draw has the same share of them."""
        is_reserved = np.zeros(len(self.groups), bool)
        for group in self.list_groups() if self.settings.reserve else ():
            shuffled, _ = self._shuffle(group)
            is_reserved[shuffled] = np.diff(np.floor(self.settings.reserve * np.arange(len(shuffled) + 1))) > 0
        return is_reserved

    def _shuffle(self, group: int) -> tuple[np.ndarray, np.random.Generator]:
        """Return a group's images in the order in which a cap takes them, and the generator that goes on from there."""
        random = np.random.default_rng(seeds.derive(self.settings.seed, group, "split"))
        return random.permutation(np.flatnonzero(self.groups == group)), random

    def _split(self, group: int, keep: float) -> list[np.ndarray]:
        """Return the indices of one group's training, scored and reserved images."""
        settings, is_test = self.settings, self.is_test
        shuffled, random = self._shuffle(group)
        capped = shuffled[: settings.per_class]
        if settings.holdout == "test":
            held_out, training = capped[is_test[capped] & self.is_scorable[capped]], capped[~is_test[capped]]
        else:
            held_out, training = np.split(
                capped, [round((settings.holdout or 0) * int(self.is_scorable[capped].sum()))]
            )
        reserved, scored = np.split(held_out, [round(settings.reserve * len(held_out))])

        if settings.draw is not None:  # As many of each again, from all the images that are not reserved.
            random = settings.make_rng(group, "split")
            others = random.permutation(np.setdiff1d(self.list_drawable(group), reserved))
            if settings.holdout == "test":
                for_scoring, for_training = others[is_test[others]], others[~is_test[others]]
            else:
                for_scoring, for_training = np.split(others, [len(scored)])
            scored, training = for_scoring[: len(scored)], for_training[: len(training)]

        training = training[random.random(len(training)) < keep]
        return [training, scored[:0] if settings.only_reserved else scored, reserved]
