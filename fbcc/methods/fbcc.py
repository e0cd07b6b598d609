"""FBCC: Sadeghi, Wang, Armanfard, "Forward-Backward Knowledge Distillation for Continual Clustering", 2024.

One teacher learns every task. A small student copies it on each task and is then frozen; the newest frozen
students remind the teacher of their tasks. docs/methods.md explains each loss.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, normalize, one_hot

from fbcc.basics import collectives
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.data.batches import Batch, TaskInputs
from fbcc.losses import contrastive as losses
from fbcc.methods.base import Description, Method, Setup, Trunks, columns
from fbcc.methods.fbcc_distillation import distillation_of
from fbcc.methods.fbcc_settings import FBCCSettings
from fbcc.methods.phases import Learner, Phase, adam
from fbcc.methods.replay import Replay
from fbcc.networks.encoder import Encoder, trunk_of
from fbcc.networks.frozen import Frozen
from fbcc.networks.heads import EMBEDDING, cluster_layer, instance_projector, predictor
from fbcc.networks.sizes import count, values_kept
from fbcc.networks.students import build_row_student, build_student

Terms = dict[str, tuple[float, Tensor]]
"""The weight and the value of each loss, by name."""


class Outputs(NamedTuple):
    """What a plug-in loss is given: the teacher's outputs for both views of the whole batch, each (2, B, ...)."""

    features: Tensor
    embeddings: Tensor
    probabilities: Tensor


class FBCC(Method):
    settings: FBCCSettings
    prototypes: Tensor
    """(all clusters, EMBEDDING) unit vectors. A cluster that no image was sure of keeps a row of zeros."""

    def __init__(self, settings: FBCCSettings, setup: Setup):
        super().__init__(settings, setup)
        self.instance_form = losses.Form(settings.instance_temperature, settings.positive_in_denominator)
        self.cluster_form = losses.Form(settings.cluster_temperature, settings.positive_in_denominator)
        self.from_students = settings.distill_from == "students"
        self.distillation = distillation_of(settings, self.instance_form)
        loaded = plugins.named("loss")  # A model that only predicts can do without them.
        self.own_losses = {
            name: (weight, loaded[name]) for name, weight in settings.weights.own.items() if name in loaded
        }

        self.teacher = self.new_teacher()
        with self.seeded("cluster layer"):
            self.cluster_layer = cluster_layer(self.teacher.width)
        with self.seeded("student"):
            self.student = self._new_student() if settings.has_student else None
        self.replay = Replay(setup.row_width) if settings.weights.replay else None
        self.projector: nn.Module
        self.heads = nn.ModuleList()
        self.past = nn.ModuleList()  # Frozen students, each followed by its projector.
        self.predictors = nn.ModuleList()
        self.old_heads = nn.ModuleList()  # The cluster layer and head as each frozen student knew them.
        self.register_buffer("prototypes", torch.zeros(0, EMBEDDING))

    def _new_student(self) -> Encoder:
        name, width = self.settings.student, self.teacher.width
        if self.setup.on_rows:
            return build_row_student(name, width, self.setup.row_width)
        return build_student(name, width, *self.setup.image_shape[:2])

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        if self.task > 1 and (self.settings.weights.distillation or self.settings.has_anchors):
            self._freeze_last_task()
        if self.replay:
            self.replay.start_task(clusters)
        else:
            self.heads.requires_grad_(False)
        with self.seeded("head"):
            self.heads.append(nn.Linear(self.teacher.width, clusters))
        with self.seeded("projector"):
            self.projector = instance_projector(self.teacher.width)
        self.prototypes = torch.cat([self.prototypes, self.prototypes.new_zeros(clusters, EMBEDDING)])

    def _freeze_last_task(self) -> None:
        # The live student trains on, so each task's student starts from the last one's weights.
        source = self.student if self.student and self.from_students else self.teacher
        self.past.append(Frozen(deepcopy(source), self.projector))
        if self.settings.weights.distillation:
            with self.seeded("predictor"):
                self.predictors.append(predictor(on_rows=self.setup.on_rows))
        if self.settings.weights.old_heads:
            self.old_heads.append(Frozen(deepcopy(self.cluster_layer), deepcopy(self.heads[-1])))
        if len(self.past) > (self.settings.students - 1 if self.from_students else 1):
            del self.past[0], self.predictors[:1], self.old_heads[:1]

    def phases(self) -> dict[str, Phase]:
        self.negatives = self.prototypes[self.prototypes.any(dim=1)] if self.settings.prototypes else None
        lr = self.settings.lr
        optimiser = adam(
            ([self.teacher, self.cluster_layer], lr.first_teacher if self.task == 1 else lr.teacher),
            ([self.heads if self.replay else self.heads[-1], self.projector, self.predictors], lr.heads),
        )
        phases = {"teacher": Phase(TeacherPass(self), optimiser)}
        if self.student:
            phases["student"] = Phase(self.student, adam(([self.student], lr.student)))
        return phases

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        views, weights, form = batch.views(), self.settings.weights, self.instance_form

        # Forward distillation: the teacher learns this task while matching the frozen students.
        teacher = learners["teacher"]
        old_rows, old_clusters = self.replay.sample(batch) if self.replay and self.task > 1 else (None, None)
        outputs = {name: batch.gather(output) for name, output in teacher(views, old_rows).items()}
        features, embeddings, probabilities = (outputs[name] for name in Outputs._fields)
        teacher.minimise(
            contrastive=(weights.contrastive, losses.instance_contrast(embeddings, self.negatives, form)),
            clustering=(weights.clustering, losses.cluster_contrast(probabilities, self.cluster_form)),
            entropy=(-weights.entropy, losses.entropy_with_slack(probabilities, self.settings.entropy_slack)),
            **self._terms_about_the_past(outputs, old_clusters),
            **self._own_terms(Outputs(features, embeddings, probabilities)),
        )

        # Backward distillation: this task's student learns the teacher's outputs on the same batch.
        if student := learners.get("student"):
            copied = batch.gather(student(views))
            contrast = self.distillation.backward(self.projector(copied), embeddings)
            student.minimise(
                student_features=(weights.student_features, mse_loss(copied, features.detach())),
                student_contrastive=(weights.student_contrastive, contrast),
            )

    def _terms_about_the_past(self, outputs: dict[str, Tensor], old_clusters: Tensor | None) -> Terms:
        weights, terms = self.settings.weights, {}
        if self.predictors:
            distillation = self.distillation.forward(outputs["predictions"], outputs["targets"], self.task)
            terms["distillation"] = weights.distillation, distillation
        if self.old_heads:
            terms["old_heads"] = weights.old_heads, outputs["drift"].mean()
        if old_clusters is not None:
            to_own_head = losses.task_contrast(outputs["all_heads"], columns(self.clusters, self.task))
            terms["replay"] = weights.replay, cross_entropy(outputs["replayed"][0], old_clusters) + to_own_head
        return terms

    def _own_terms(self, outputs: Outputs) -> Terms:
        terms = {name: (weight, loss(outputs)) for name, (weight, loss) in self.own_losses.items()}
        for name, (_, value) in terms.items():
            if not (isinstance(value, Tensor) and value.ndim == 0):
                found = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
                raise BadInput(f"the loss {name} must return one number as a tensor, not {found}")
        return terms

    def finish_task(self, images: TaskInputs) -> None:
        """Eq. 7: a prototype is the mean embedding of the images whose two views both chose its cluster."""
        sums = torch.zeros_like(self.prototypes[columns(self.clusters, self.task)])
        for views in images.views():
            features = self.teacher(views)
            chosen = one_hot(self.heads[-1](self.cluster_layer(features)).argmax(dim=2), len(sums))
            sums += (chosen[0] * chosen[1]).T.float() @ normalize(self.projector(features), dim=2).sum(dim=0)
        self.prototypes[columns(self.clusters, self.task)] = normalize(sums, dim=1)
        if self.replay:
            head = nn.Sequential(self.teacher, self.cluster_layer, self.heads[-1])
            self.replay.remember(images, head, columns(self.clusters, self.task))

    def embed(self, images: Tensor) -> Tensor:
        return self.teacher(images)

    def describe(self, images: Tensor) -> Description:
        features = self.teacher(images)
        by_head = self.heads[-1](self.cluster_layer(features)).argmax(dim=1)
        if self.settings.split == "head":
            return Description([], [by_head])
        if self.settings.split == "features":
            return Description([features], [])
        if self.setup.on_rows or not self.student:  # On rows, more spaces would take longer than the training.
            return Description([features], [by_head])
        return Description([features, self.projector(features), trunk_of(self.student)(images)], [by_head])

    def trunks(self) -> Trunks:
        training = [trunk_of(network) for network in (self.teacher, self.student) if network]
        past = [trunk_of(cast(Encoder, pair[0])) for pair in cast(list[Frozen], self.past)]
        return Trunks(training, past if self.settings.has_anchors else [], copied=1 if self.from_students else 0)

    def by_heads(self, images: Tensor) -> Tensor:
        shared = self.cluster_layer(self.teacher(images))
        if self.replay:  # The heads were trained against each other.
            return torch.cat([head(shared) for head in self.heads], dim=1).log_softmax(dim=1)
        return torch.cat([head(shared).log_softmax(dim=1) for head in self.heads], dim=1)

    def by_network(self, images: Tensor) -> dict[str, Tensor]:
        networks = {"teacher": self.teacher, "student": self.student}
        return {name: self.heads[-1](self.cluster_layer(net(images))) for name, net in networks.items() if net}

    def erase_memories(self) -> None:
        self.prototypes.zero_()
        if self.replay:
            self.replay.erase()

    def parameter_counts(self) -> dict[str, int]:
        frozen = sum(count(next(pair.children())) for pair in self.past)
        return {
            "teacher": count(self.teacher, self.cluster_layer) + (0 if self.from_students else frozen),
            "students": (count(self.student) if self.student else 0) + (frozen if self.from_students else 0),
            "heads": count(self.heads, self.old_heads),
            "projectors": count(self.projector, self.past) - frozen,
            "predictors": count(self.predictors),
            "prototypes": self.prototypes.numel(),
            "experts": 0,
        } | ({"replay": values_kept(self.replay)} if self.replay else {})


class TeacherPass(nn.Module):
    """Everything that forward distillation runs, as one module that can be distributed."""

    def __init__(self, method: FBCC):
        super().__init__()
        self.teacher, self.projector = method.teacher, method.projector
        self.clusterer = nn.Sequential(method.cluster_layer, method.heads[-1])
        self.predictors, self.distillation = method.predictors, method.distillation
        self.past = cast(list[Frozen], method.past if method.predictors else [])  # Otherwise they are only anchors.
        self.old_heads = cast(list[Frozen], method.old_heads)
        self.all_heads = method.heads if method.replay else nn.ModuleList()

    def forward(self, views: Tensor, old_rows: Tensor | None) -> dict[str, Tensor]:
        """`old_rows` are replayed for the global batch. Every output is (views, this worker's share, ...)."""
        features = self.teacher(views)
        embeddings = self.projector(features)
        probabilities = self.clusterer(features).float().softmax(dim=2)
        outputs = Outputs(features, embeddings, probabilities)._asdict()
        if self.past:
            outputs |= self._against_the_past(views, features, embeddings)
        if old_rows is not None:
            old_features = self.teacher(old_rows[None, collectives.share(len(old_rows))])
            outputs |= {"all_heads": self._by_all_heads(features), "replayed": self._by_all_heads(old_features)}
        return outputs

    def _against_the_past(self, views: Tensor, features: Tensor, embeddings: Tensor) -> dict[str, Tensor]:
        embeddings = self.distillation.predictor_input(embeddings)
        predictions = torch.stack([predict(embeddings) for predict in self.predictors], dim=2)
        past_features = [pair[0](views) for pair in self.past]
        targets = torch.stack([pair[1](theirs) for pair, theirs in zip(self.past, past_features, strict=True)], dim=2)
        outputs = {"predictions": predictions, "targets": targets}
        if self.old_heads:
            today = self.clusterer[0](features)
            drift = [
                losses.disagreement(old[1](today), old(theirs))
                for old, theirs in zip(self.old_heads, past_features, strict=True)
            ]
            outputs["drift"] = torch.stack(drift, dim=2)
        return outputs

    def _by_all_heads(self, features: Tensor) -> Tensor:
        shared = self.clusterer[0](features)
        return torch.cat([head(shared) for head in self.all_heads], dim=2)
