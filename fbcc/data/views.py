"""Views for a method on rows: the rows that a frozen backbone gives for randomly changed copies of its images.

A view depends only on the image's pixels, the recipe and its own number. So every seed, batch and worker gets the
same one, and a whole search embeds it once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from fbcc.basics import seeds
from fbcc.data.augment import AugmentSettings, Recipe, strong_augment
from fbcc.data.embedder import digest_image
from fbcc.networks.backbone import Backbone

SAMPLE_SHARE, MIN_SAMPLE, MAX_SAMPLE = 0.25, 256, 5000
"""The images that get a view if only whitening needs any. A quarter served as well as all of them."""


class Views(NamedTuple):
    """The views of M of a task's training inputs, which are all of them if `augment.views` asks for any."""

    indices: np.ndarray
    """The (M,) places of those inputs in the task."""
    rows: np.ndarray
    """The (M, views, width) features of the views. In an `IndexedStream`, their (M, views) positions in its table."""


@dataclass(frozen=True)
class ViewEmbedder:
    """A function from a batch of pixels to the rows of their views, side by side."""

    backbone: Backbone
    recipe: Recipe
    numbers: Sequence[int]
    """Which of each image's views it embeds."""

    def __call__(self, pixels: np.ndarray, device: torch.device) -> np.ndarray:
        views = (make_view(pixels, self.recipe, number) for number in self.numbers)
        return np.hstack([self.backbone.features(view, device) for view in views])


def make_view(pixels: np.ndarray, recipe: Recipe, number: int) -> np.ndarray:
    """Return the view with this number of each of the uint8 (B, C, S, S) images."""
    generators = [seeds.generator(digest_image(image).hex(), number, "view") for image in pixels]
    draws = torch.stack([torch.rand(recipe.draws_per_view, generator=generator) for generator in generators])
    views = strong_augment(torch.tensor(pixels) / 255, draws, recipe)
    return (255 * views).round().byte().numpy()


def count_viewed(images: int, settings: AugmentSettings) -> int:
    """Return how many of so many training images get views."""
    if settings.views:
        return images
    sample = np.clip(math.ceil(SAMPLE_SHARE * images), MIN_SAMPLE, MAX_SAMPLE)
    return min(images, int(sample)) if settings.whiten else 0


def choose_viewed(digests: Sequence[bytes], settings: AugmentSettings) -> np.ndarray:
    """Return the indices of the images that get views. The digests choose, so that the images' order does not."""
    by_digest = sorted(range(len(digests)), key=digests.__getitem__)
    return np.sort(np.array(by_digest[: count_viewed(len(digests), settings)], np.int64))
