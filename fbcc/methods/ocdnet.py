"""OCD-Net: Li et al., "Learning from Students: Online Contrastive Distillation Network", IJCAI 2022.

A student learns from new and stored images. Its moving average is the teacher, which guides it on the stored ones
and makes the predictions.
"""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fbcc.config.schema import Probability
from fbcc.data.batches import Batch
from fbcc.losses.supervised import BASE_TEMPERATURE, contrastive_relation_loss, logit_error, supervised_contrast
from fbcc.methods.base import Setup
from fbcc.methods.classifier import Classifier, ClassifierSettings
from fbcc.methods.memories import MAX_BUFFER, Reservoir
from fbcc.methods.phases import Learners
from fbcc.networks.frozen import copy_without_gradients
from fbcc.networks.heads import MLP

PROJECTOR_WIDTH = 64


class OCDNetSettings(ClassifierSettings):
    name: Literal["ocdnet"] = "ocdnet"
    buffer: int = Field(200, ge=1, le=MAX_BUFFER)
    """Images in the reservoir."""
    label_replay: NonNegativeFloat = 0.5
    """Weight of the cross-entropy on stored labels."""
    distillation: NonNegativeFloat = 0.1
    """Weight of both distillations from the teacher: of its logits, and of its relations."""
    self_supervision: NonNegativeFloat = 0.3
    """Weight of both terms on a cropped and rotated view: supervised contrast, and telling the rotation."""
    momentum: Probability = 0.999
    """The most of itself that the teacher keeps in an update."""
    update_chance: float = Field(0.2, gt=0, le=1)
    """p: the share of steps that update the teacher."""
    learning_rate: PositiveFloat = 0.1


class OCDNet(Classifier):
    settings: OCDNetSettings
    steps: Tensor

    def __init__(self, settings: OCDNetSettings, setup: Setup):
        super().__init__(settings, setup)
        width = self.encoder.width
        with self.seeded("heads"):
            self.head = nn.Linear(width, settings.capacity, bias=False)
            self.projector = MLP(width, width, width, PROJECTOR_WIDTH)
            self.rotation = MLP(width, width, width, 4)
        self.teacher = copy_without_gradients(self.student)
        self.reservoir = Reservoir(settings.buffer, setup.image_shape, labels=torch.tensor(0))
        self.register_buffer("steps", torch.tensor(0))

    @property
    def student(self) -> nn.ModuleDict:
        return nn.ModuleDict({"encoder": self.encoder, "head": self.head, "projector": self.projector})

    def forward(self, *passes: Tensor) -> list[Tensor]:
        """Run the weak and the rotated views. Both hold the task's images, and then any stored ones."""
        views, _ = passes
        all_features = self.encoder(torch.stack(passes))
        features, rotated_features = all_features
        outputs = [self.head(features), self.projector(all_features).flatten(0, 1), self.rotation(rotated_features)]
        if len(views) > 1:
            teacher_features = self.teacher["encoder"](views[1:])
            outputs += [self.teacher["head"](teacher_features), self.teacher["projector"](teacher_features)]
        return outputs

    def step(self, batch: Batch, learners: Learners) -> None:
        settings, network, rng = self.settings, learners["network"], batch.make_rng("replay")

        # Along the first axis, 0 is the task's batch and 1 is the stored one.
        batches, labels = [batch], batch.labels[None]
        if self.reservoir.held:
            stored = self.reservoir.draw(batch.rows, rng)
            batches.append(batch.with_images(stored["images"]))
            labels = torch.stack([batch.labels, stored["labels"]])
        turns = torch.tensor(rng.permutation(labels.numel()) % 4, device=labels.device).view_as(labels)
        views, rotated_views = zip(*map(Batch.weak_and_rotated_views, batches, turns), strict=True)
        outputs = network(torch.stack(views), torch.stack(rotated_views))
        logits, embeddings, rotation_logits, *teacher_outputs = map(batch.gather, outputs)
        embeddings = normalize(embeddings, dim=2)

        replay = responses = relations = logits.new_zeros(())
        if teacher_outputs:
            (teacher_logits,), (teacher_embeddings,) = teacher_outputs
            confidence = teacher_logits.detach().softmax(dim=1).gather(1, labels[1, :, None])[:, 0]
            replay = cross_entropy(logits[1], labels[1])
            responses = (confidence * logit_error(logits[1], teacher_logits)).mean()
            teacher_embeddings = normalize(teacher_embeddings, dim=1)
            relations = contrastive_relation_loss(embeddings[1], teacher_embeddings, labels[1], BASE_TEMPERATURE)
        contrast = supervised_contrast(embeddings.flatten(0, 1), labels.flatten().repeat(2), BASE_TEMPERATURE)
        network.minimise(
            classification=(1, cross_entropy(logits[0], labels[0])),
            label_replay=(settings.label_replay, replay),
            responses=(settings.distillation, responses),
            relations=(settings.distillation, relations),
            supcon=(settings.self_supervision, contrast.mean()),
            rotation=(settings.self_supervision, cross_entropy(rotation_logits.flatten(0, 1), turns.flatten())),
        )
        self.reservoir.offer(batch.images, rng, labels=batch.labels)
        self.steps += 1
        momentum = min(1 - 1 / (int(self.steps) + 1), settings.momentum)
        if rng.random() < settings.update_chance:
            self._update_teacher(momentum)

    @torch.no_grad()
    def _update_teacher(self, momentum: float) -> None:
        """Move only the teacher's parameters. It gathers its own batch statistics, from stored images."""
        for average, parameter in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            average.lerp_(parameter, 1 - momentum)

    def embed(self, images: Tensor) -> Tensor:
        return self.teacher["encoder"](images)

    def score_with_heads(self, images: Tensor) -> Tensor:
        return self.teacher["head"](self.embed(images))[:, : sum(self.clusters)]
