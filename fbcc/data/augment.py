"""SimCLR-style views of a whole batch at once, with independent parameters for each image.

The results match torchvision's per-image transforms. Nothing here branches on a value or reads one back,
so it runs on any device without waiting for it. Images are float (N, C, S, S) in [0, 1].
"""

import math

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from fbcc.config.schema import Probability, Section

CROP_ATTEMPTS = 10
ASPECT_RATIO = 4 / 3
JITTER_RANGES = (0.4, 0.4, 0.4, 0.1)  # brightness, contrast, saturation, hue
_DRAWS = {"area": CROP_ATTEMPTS, "ratio": CROP_ATTEMPTS, "corner": 2, "amounts": 4, "order": 4, "coins": 3}
DRAWS_PER_VIEW = sum(_DRAWS.values())
DRAWS_PER_WARP = 2


class Recipe(Section):
    """The random changes that make a view of an image."""

    crop_area: float = Field(0.08, gt=0, le=1)
    """Smallest share of an image that a random crop keeps."""
    flip: Probability = 0.5
    """Probability of a horizontal flip."""
    jitter: Probability = 0.8
    """Probability of colour jitter: brightness, contrast and saturation by up to 0.4, hue by up to 0.1."""
    greyscale: Probability = 0.2
    """Probability of dropping colour."""
    rotate: float = Field(0.0, ge=0, le=180)
    """Largest turn, in degrees."""
    shear: float = Field(0.0, ge=0, le=1)
    """Largest shear: how far a line of pixels slides sideways for each line that it lies from the middle."""

    @property
    def warps(self) -> bool:
        return bool(self.rotate or self.shear)

    @property
    def draws_per_view(self) -> int:
        """The random numbers that decide a view. Drawing any that it does not need would change seeded results."""
        return DRAWS_PER_VIEW + DRAWS_PER_WARP if self.warps else DRAWS_PER_VIEW


class AugmentSettings(Recipe):
    views: int = Field(0, ge=0, le=64)
    """On features, the number of [views](methods.md#views-on-features) of each training image that are embedded too."""
    whiten: bool = False
    """On features, shrink the directions in which an image's views differ. Without `views`, a sample gets one each."""
    whiten_ridge: PositiveFloat = 1.0
    """Whitening spares the directions in which views differ less than this many times the mean. Lower is stronger."""
    neighbours: NonNegativeInt = 20
    """On features, the second view is one of an image's nearest neighbours, up to this many. With 0 it is the image."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """On features, the share of each view's values that are set to zero."""

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})

    @property
    def embedded_views(self) -> tuple[Recipe, int] | None:
        """What decides the views that a backbone has to embed, if there are any."""
        return (self.recipe, self.views) if self.views_per_image else None

    @property
    def views_per_image(self) -> int:
        """The views of an image that a method on rows needs, for training or only for whitening."""
        return max(self.views, int(self.whiten))


def strong_augment(images: Tensor, draws: Tensor, settings: Recipe) -> Tensor:
    """Return one view of each image, decided by its row of uniform `draws` (N, `settings.draws_per_view`)."""
    area, ratio, corner, amounts, order, coins = _split_draws(draws)
    if settings.warps:
        turn, slant = (2 * draws[:, DRAWS_PER_VIEW:] - 1).unbind(dim=1)
        images = warp(images, turn * math.radians(settings.rotate), slant * settings.shear)
    boxes = crop_boxes(images.shape[-1], settings.crop_area, area, ratio, corner)
    views = resized_crop(images, boxes, flip=coins[:, 0] < settings.flip)
    if settings.jitter:
        changes = torch.stack([(2 * amounts[:, i] - 1) * limit for i, limit in enumerate(JITTER_RANGES)], dim=1)
        is_jittered = coins[:, 1:2] < settings.jitter
        views = colour_jitter(views, changes * is_jittered, order.argsort(dim=1))
    if settings.greyscale and views.shape[1] == 3:
        views = torch.where(_per_image(coins[:, 2] < settings.greyscale), _to_grey(views), views)
    return views


def weak_augment(images: Tensor, draws: Tensor, settings: AugmentSettings) -> Tensor:
    """Pad each image with black, then crop it and perhaps flip it. The padding is 4, or less on images under 32."""
    *_, corner, _, _, coins = _split_draws(draws)
    size = images.shape[-1]
    padding = min(4, size // 8)
    pixel = torch.arange(size, device=images.device)
    top, left = (corner * (2 * padding + 1)).long().split(1, dim=1)
    rows = top + pixel
    columns = left + torch.where(coins[:, :1] < settings.flip, size - 1 - pixel, pixel)
    padded = torch.nn.functional.pad(images, [padding] * 4)
    return padded.take_along_dim(rows[:, None, :, None], dim=2).take_along_dim(columns[:, None, None, :], dim=3)


def rotated_crop(images: Tensor, draws: Tensor, quarter_turns: Tensor) -> Tensor:
    """Crop two thirds of each image, resize that to the full size, and turn it."""
    area, ratio, corner, *_ = _split_draws(draws)
    boxes = crop_boxes(images.shape[-1], 2 / 3, 0 * area, ratio, corner)
    crops = resized_crop(images, boxes, flip=torch.zeros_like(quarter_turns).bool())
    turned = torch.stack([crops.rot90(turns, (2, 3)) for turns in range(4)], dim=1)
    return turned[torch.arange(len(crops)), quarter_turns]


def warp(images: Tensor, radians: Tensor, shears: Tensor) -> Tensor:
    """Turn each image anticlockwise about its middle, and then shear it. The edge's pixels fill the corners."""
    cos, sin, no_shift = radians.cos(), radians.sin(), torch.zeros_like(radians)
    source_x = torch.stack([cos, shears * cos - sin, no_shift], dim=1)
    source_y = torch.stack([sin, shears * sin + cos, no_shift], dim=1)
    grid = affine_grid(torch.stack([source_x, source_y], dim=1), list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def crop_boxes(size: int, min_area: float, area: Tensor, ratio: Tensor, corner: Tensor) -> Tensor:
    """Return (N, 4) boxes of top, left, height and width: the first attempt that fits, or else the whole image."""
    area = size**2 * (min_area + (1 - min_area) * area)
    ratio = ((2 * ratio - 1) * math.log(ASPECT_RATIO)).exp()
    attempts = torch.stack([area / ratio, area * ratio], dim=2).sqrt().round().clamp_min(1)
    fits = (attempts <= size).all(dim=2)
    first = attempts.take_along_dim(fits.byte().argmax(dim=1)[:, None, None], dim=1)[:, 0]
    sides = torch.where(fits.any(dim=1, keepdim=True), first, size)
    return torch.cat([(corner * (size - sides + 1)).floor(), sides], dim=1)


def resized_crop(images: Tensor, boxes: Tensor, flip: Tensor) -> Tensor:
    """Crop, resize and flip each image. Bilinear resizing is separable, so all three are two matrix products."""
    size = images.shape[-1]
    pixel = torch.arange(size, device=images.device)

    def interpolation_matrix(start: Tensor, length: Tensor, output_pixel: Tensor) -> Tensor:
        inside = ((output_pixel + 0.5) * length / size - 0.5).clamp_min(0).minimum(length - 1)
        return (1 - ((start + inside)[:, None, :, None] - pixel).abs()).clamp_min(0)

    top, left, height, width = boxes.split(1, dim=1)
    rows = interpolation_matrix(top, height, pixel)
    columns = interpolation_matrix(left, width, torch.where(flip[:, None], size - 1 - pixel, pixel))
    return rows @ images @ columns.transpose(2, 3)


def colour_jitter(images: Tensor, changes: Tensor, order: Tensor) -> Tensor:
    """Change brightness, contrast, saturation and hue (0 to 3) by `changes` (N, 4), each image in its own `order`.

    The first three are all blends with a grey, so one expression serves whichever an image is due. Hue costs
    most and runs once: the blends that precede it go before, and the rest after.
    """
    hue_turn = (order == 3).byte().argmax(dim=1)
    blends = [order[:, turn] for turn in range(4)]

    def blend(images: Tensor, operation: Tensor, is_due: Tensor) -> Tensor:
        change = changes.gather(1, operation[:, None])[:, 0] * is_due
        grey = _to_grey(images)
        towards = _per_image(operation == 1) * grey.mean(dim=(2, 3), keepdim=True) + _per_image(operation == 2) * grey
        return torch.addcmul(-_per_image(change) * towards, images, _per_image(1 + change)).clamp_(0, 1)

    if images.shape[1] == 1:
        for operation in blends:
            images = blend(images, operation, operation != 3)
        return images
    for turn in (0, 1, 2):
        images = blend(images, blends[turn], turn < hue_turn)
    images = _shift_hue(images, changes[:, 3])
    for turn in (1, 2, 3):
        images = blend(images, blends[turn], turn > hue_turn)
    return images


def _split_draws(draws: Tensor) -> tuple[Tensor, ...]:
    return draws[:, :DRAWS_PER_VIEW].split(list(_DRAWS.values()), dim=1)


def _shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    unit = chroma.clamp_min(1e-12)
    not_red = torch.where(value == green, (blue - red) / unit + 2, (red - green) / unit + 4)
    sextant = torch.where(value == red, (green - blue) / unit, not_red) + 6 * _per_image(turns)
    position = (sextant + torch.arange(5, 0, -2, device=images.device)[:, None, None]) % 6
    return value - chroma * position.minimum(4 - position).clamp_(0, 1)


def _to_grey(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _per_image(values: Tensor) -> Tensor:
    return values[:, None, None, None]
