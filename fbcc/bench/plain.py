"""FBCC's step as it is usually written: per-image transforms, float32, one pass for each view, default Adam.

It shares its networks and loss functions with the product, and nothing that makes the product fast.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

from fbcc.data.augment import JITTER_RANGES, AugmentSettings
from fbcc.losses import contrastive as losses
from fbcc.methods.fbcc import FBCC
from fbcc.networks.frozen import Frozen


class TwoViewDataset(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, images: np.ndarray, settings: AugmentSettings):
        self.images = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(images.shape[-1], scale=(settings.crop_area, 1)),
                transforms.RandomHorizontalFlip(settings.flip),
                transforms.RandomApply([transforms.ColorJitter(*JITTER_RANGES)], settings.jitter),
                transforms.RandomGrayscale(settings.greyscale),
                transforms.ToTensor(),
            ]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = Image.fromarray(self.images[index])
        return self.transform(image), self.transform(image)


def iter_batches(views: TwoViewDataset, batch_size: int, workers: int, device: torch.device) -> Iterator[list[Tensor]]:
    """Yield batches without end, so that the baseline never pays for starting an epoch."""
    sampler = RandomSampler(views, replacement=True, num_samples=10**9)
    on_gpu = device.type == "cuda"
    loader = DataLoader(
        views, batch_size, sampler=sampler, num_workers=workers, pin_memory=on_gpu, multiprocessing_context="fork"
    )
    return ([view.to(device, non_blocking=True) for view in batch] for batch in loader)


class PlainStep:
    """A step of `method`, which is in a task after the first and has the settings that the paper's authors ran."""

    def __init__(self, method: FBCC):
        assert method.student is not None
        self.method, self.student = method.train(), method.student
        lr = method.settings.lr
        self.negatives = method.prototypes[method.prototypes.any(dim=1)]
        body = nn.ModuleList([method.teacher, method.cluster_layer])
        heads = nn.ModuleList([method.heads[-1], method.projector, method.predictors])
        self.teacher_optimiser = torch.optim.Adam(
            [{"params": body.parameters(), "lr": lr.teacher}, {"params": heads.parameters(), "lr": lr.heads}]
        )
        self.student_optimiser = torch.optim.Adam(self.student.parameters(), lr.student)

    def __call__(self, views: list[Tensor]) -> dict[str, Tensor]:
        method, form = self.method, self.method.instance_form

        def run(network: nn.Module, inputs: list[Tensor] | Tensor = views) -> Tensor:
            """Pass each view through the network by itself."""
            bare = getattr(network, "network", network)  # An Encoder would turn its input channels-last.
            return torch.stack([bare(view) for view in inputs])

        features = run(method.teacher)
        embeddings = run(method.projector, features)
        probabilities = run(nn.Sequential(method.cluster_layer, method.heads[-1]), features).softmax(dim=2)
        unit_embeddings = normalize(embeddings, dim=2)
        distillation = [
            losses.two_way_distillation_loss(run(predictor, unit_embeddings), projector(run(student)), form)
            for predictor, (student, projector) in zip(method.predictors, cast(list[Frozen], method.past), strict=True)
        ]
        teacher_losses = {
            "contrastive": losses.instance_contrast(embeddings, self.negatives, form),
            "clustering": losses.cluster_contrast(probabilities, method.cluster_form),
            "distillation": torch.stack(distillation).sum() / method.task,
        }
        entropy = losses.entropy(probabilities)
        _update(self.teacher_optimiser, torch.stack(list(teacher_losses.values())).sum() - entropy)

        student_features = run(self.student)
        student_embeddings = normalize(method.projector(student_features), dim=2)
        student_losses = {
            "student_features": mse_loss(student_features, features.detach()),
            "student_contrastive": losses.two_way_distillation_loss(student_embeddings, unit_embeddings, form),
        }
        _update(self.student_optimiser, torch.stack(list(student_losses.values())).sum())
        return teacher_losses | student_losses | {"entropy": entropy}


def _update(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
