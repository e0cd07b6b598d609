"""Where to put a Gaussian for a few corrected images, so that it wins others of their kind and leaves the rest.

The *source* is the Gaussian that had the images. A plain mean of few images is so noisy that it would be far from every
other image of their kind. So it is drawn towards a known mean, and a *credit* is taken off the distances to it.
"""

from typing import NamedTuple

from torch import Tensor

from fbcc.clustering.gaussians import Gaussians

PRIOR_IMAGES = 3
"""The known mean counts as this many images."""
CREDIT_SHARE = 0.5
"""The share of the mean's noise that the credit makes up for."""
CLEARANCE = 2.3
"""The least distance from the source's mean to the new border, in standard deviations. 1% of a Gaussian lies beyond."""
CLOSE_STEP = 0.8
"""A mean that has come this share of the way to one image wins that image and its near-duplicates."""


class Placement(NamedTuple):
    mean: Tensor
    credit: float


def place_group(density: Gaussians, features: Tensor, source: int, towards: int, typical_distance: float) -> Placement:
    """Place a Gaussian between the mean of the part `towards` and that of the (N, D) features."""
    count, start = len(features), density.means[towards]
    offset = density.whiten((features.mean(dim=0) - start)[None])[0]
    distance = max(float(offset.square().sum()), 1e-6)
    shift = distance / max(typical_distance, 1e-6)  # For images of that part, about 1 over their number.
    beyond_noise = 1 - 1 / max(count * shift, 1)
    step = max(count / (count + PRIOR_IMAGES), beyond_noise)
    if towards == source:
        step = max(step, min(1, 2 * CLEARANCE * density.measure_spread_along(offset) / distance))
    mean = start.lerp(features.mean(dim=0), step)

    # No more than the whole shift can be noise. One image gets no credit, which keeps its effect near it.
    noise = typical_distance * step**2 * min(1 / count, shift) if count > 1 else 0
    from_source = density.whiten((mean - density.means[source])[None])[0]
    room = float(from_source.square().sum()) - 2 * CLEARANCE * density.measure_spread_along(from_source)
    return Placement(mean, max(0, min(CREDIT_SHARE * noise, room)))


def place_closely(density: Gaussians, features: Tensor, source: int) -> Placement:
    return Placement(density.means[source].lerp(features.mean(dim=0), CLOSE_STEP), 0)
