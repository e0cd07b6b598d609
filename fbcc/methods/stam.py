"""STAM: Smith et al., "Unsupervised Progressive Learning and the STAM Architecture", IJCAI 2021, arXiv 1904.02021.

No network and no gradients. Each layer clusters patches of one size online, in a short-term memory; a centroid that is
matched often is copied to a long-term memory for good. An image is described by the long-term centroids it matches.
"""

import math
from typing import Literal, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize, pad, unfold

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.config.schema import Probability
from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import scale_inputs
from fbcc.methods.base import Method, Setup
from fbcc.methods.settings import MethodSettings
from fbcc.networks.weights import resize_on_load

WINDOW = 1000  # Match distances from which the novelty threshold is taken.
SAMPLED = 10  # Patches of an image that seed the memory, and distances of it that enter the window.


class STAMSettings(MethodSettings):
    single_worker_reason = "each image changes the memory that the next one is matched against"

    name: Literal["stam"] = "stam"
    patches: list[int] = Field([12, 18, 22], min_length=1)
    """Each layer's patch side."""
    stride: PositiveInt = 2
    """Pixels between patches."""
    short_term: int = Field(2500, ge=2, le=20_000)
    """Delta: centroids in each layer's short-term memory."""
    learning_rate: Probability = 0.1
    """Alpha: how far a centroid moves towards its closest patch."""
    novelty: Probability = 0.95
    """Beta: a patch is novel if it lies beyond this quantile of recent match distances."""
    matches: PositiveInt = 30
    """Theta: the images that must match a centroid before it is kept for good."""
    described_by: Literal["last", "all"] = "last"
    """The layers that describe an image. The paper clusters on the last."""


class Layer(nn.Module):
    """The short-term and long-term centroids for patches of one size."""

    short: Tensor
    long: Tensor
    matches: Tensor
    """The number of images that have matched each short-term centroid, which is frozen once that reaches theta."""
    last_matched: Tensor
    """The time, counted in images, at which each short-term centroid was last matched."""
    window: Tensor
    """The most recent match distances."""

    def __init__(self, settings: STAMSettings, side: int, channels: int):
        super().__init__()
        self.settings, self.side = settings, side
        self.register_buffer("short", torch.zeros(settings.short_term, channels * side**2))
        self.register_buffer("long", torch.zeros(0, channels * side**2))
        self.register_buffer("matches", torch.zeros(settings.short_term, dtype=torch.long))
        self.register_buffer("last_matched", torch.zeros(settings.short_term, dtype=torch.long))
        self.register_buffer("window", torch.zeros(WINDOW))
        resize_on_load(self, "long")

    def extract_patches(self, images: Tensor) -> Tensor:
        """Return the images' (B, patches, values), each standardised. A blank patch is all zeros."""
        patches = unfold(images, self.side, stride=self.settings.stride).transpose(1, 2)
        deviation, mean = torch.std_mean(patches, dim=2, correction=0, keepdim=True)
        return (patches - mean) / deviation.clamp_min(1e-3)

    def initialise(self, images: Tensor) -> None:
        """Fill the short-term memory with random patches, and the window with the distances between them."""
        drawn = torch.cat([patches[torch.randperm(len(patches))[:SAMPLED]] for patches in self.extract_patches(images)])
        distinct = drawn[: len(self.short)].unique(dim=0)
        self.short.copy_(distinct[torch.arange(len(self.short)) % len(distinct)])
        gaps = torch.cdist(distinct, distinct).fill_diagonal_(torch.inf).amin(dim=1).nan_to_num(posinf=0)
        self.window.copy_(gaps[torch.randint(len(gaps), (WINDOW,))])

    def learn(self, patches: Tensor) -> None:
        """Update the memories with one image's (patches, values), all at once."""
        settings = self.settings
        now = self.last_matched.max() + 1
        distances, nearest = torch.cdist(patches, torch.cat([self.short, self.long])).min(dim=1)
        is_novel = distances > self.window.quantile(settings.novelty)

        # Each matched short-term centroid moves once, towards its closest patch.
        share_a_centroid = nearest[:, None] == nearest
        rival_distances = distances.where(~is_novel, torch.inf)[:, None].where(share_a_centroid, torch.inf)
        is_closest = rival_distances.argmin(dim=0) == torch.arange(len(patches), device=patches.device)
        is_closest &= ~is_novel & (nearest < len(self.short))
        matched, targets = nearest[is_closest], patches[is_closest]
        can_move = self.matches[matched] < settings.matches
        self.short[matched[can_move]] = self.short[matched[can_move]].lerp(targets[can_move], settings.learning_rate)
        self.matches[matched] += 1
        self.last_matched[matched] = now
        promoted = matched[self.matches[matched] == settings.matches]
        if len(promoted):
            self.long = torch.cat([self.long, self.short[promoted]])

        # Novel patches replace the centroids that have gone unmatched for longest.
        if replacements := min(int(is_novel.sum()), len(self.short) - len(matched)):
            evicted = self.last_matched.argsort(stable=True)[:replacements]
            self.short[evicted] = patches[is_novel][:replacements]
            self.matches[evicted] = 0
            self.last_matched[evicted] = now
        self.window.copy_(torch.cat([self.window[SAMPLED:], distances[torch.randint(len(patches), (SAMPLED,))]]))

    def encode(self, images: Tensor) -> Tensor:
        """Return (B, 1 + long-term centroids), with 1 for each that is nearest to a patch. The first means none."""
        if not len(self.long):
            return images.new_ones(images.shape[0], 1)
        nearest = torch.cdist(self.extract_patches(images), self.long).argmin(dim=2)
        return images.new_zeros(images.shape[0], 1 + len(self.long)).scatter_(1, 1 + nearest, 1)


class STAM(Method):
    settings: STAMSettings

    def __init__(self, settings: STAMSettings, setup: Setup):
        super().__init__(settings, setup)
        channels, size = setup.image_shape.channels, setup.image_shape.size
        if not all(2 <= side <= size for side in settings.patches):
            raise BadInput(f"method.patches={settings.patches} must lie between 2 and the images' side, {size}")
        self.layers = cast(list[Layer], nn.ModuleList(Layer(settings, side, channels) for side in settings.patches))
        self.output_layers = [self.layers[-1]] if settings.described_by == "last" else list(self.layers)

    def finish_task(self, inputs: TaskInputs) -> None:
        """Learn the whole task, in one pass over the images in a random order."""
        self.earlier_widths = self.widths
        with self.seeded("pass"):
            order = torch.randperm(len(inputs), generator=seeds.generator(self.setup.seed, self.task, "order"))
            for layer in self.layers:
                if self.task == 1:
                    first_images = order[: math.ceil(self.settings.short_term / SAMPLED)]
                    layer.initialise(scale_inputs(inputs.take(first_images)))
                for indices in order.split(64):
                    for patches in layer.extract_patches(scale_inputs(inputs.take(indices))):
                        layer.learn(patches)

    def pad_old_features(self, features: Tensor) -> Tensor:
        """Add zeros for the new centroids, which no earlier image matched."""
        blocks = zip(features.split(self.earlier_widths, dim=1), self.widths, strict=True)
        return torch.cat([pad(block, (0, width - block.shape[1])) for block, width in blocks], dim=1)

    @property
    def widths(self) -> list[int]:
        """The number of features that each output layer gives."""
        return [1 + len(layer.long) for layer in self.output_layers]

    def embed(self, images: Tensor) -> Tensor:
        return normalize(torch.cat([layer.encode(images) for layer in self.output_layers], dim=1), dim=1)

    def count_parameters_by_role(self) -> dict[str, int]:
        short_term = sum(layer.short.numel() for layer in self.layers)
        long_term = sum(layer.long.numel() for layer in self.layers)
        return {"teacher": 0, "students": 0, "heads": 0, "short_term": short_term, "long_term": long_term}
