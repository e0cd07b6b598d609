"""FBCC: Sadeghi, Wang, Armanfard, "Forward-Backward Knowledge Distillation for Continual Clustering", 2024.

One teacher learns every task. A small student copies it on each task and is then frozen; the newest frozen
students remind the teacher of their tasks. docs/methods.md explains each loss.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, normalize, one_hot

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.data.batches import Batch, TaskInputs
from fbcc.losses import contrastive as losses
from fbcc.methods.base import Description, Method, Setup, Trunks
from fbcc.methods.fbcc_distillation import choose_distillation
from fbcc.methods.fbcc_settings import FBCCSettings
from fbcc.methods.fbcc_teacher import TeacherPass
from fbcc.methods.phases import Learners, LossTerms, Phase, build_adam
from fbcc.methods.replay import Replay
from fbcc.networks.encoder import Encoder, extract_trunk
from fbcc.networks.frozen import Frozen
from fbcc.networks.heads import EMBEDDING_WIDTH, build_cluster_layer, build_instance_projector, build_predictor
from fbcc.networks.sizes import count_parameters, count_stored_values
from fbcc.networks.students import build_row_student, build_student

PARTS = {"teacher", "cluster_layer", "student", "replay", "projector", "heads", "past", "predictors", "old_heads"}
"""FBCC's own modules. Any other was added by a subclass."""


class Step(NamedTuple):
    """What a user's loss is given: the teacher's outputs for both views of the whole batch, each (2, B, ...)."""

    features: Tensor
    embeddings: Tensor
    probabilities: Tensor
    run: Callable[[nn.Module], Tensor]
    """A function that gives any network's (2, B, ...) outputs for the same views."""


class FBCC(Method):
    """FBCC. A subclass may add modules, keep state across tasks, and add losses: docs/extending.md shows how."""

    settings: FBCCSettings
    prototypes: Tensor
    """A unit embedding for each cluster so far. A cluster that no image was sure of keeps a row of zeros."""

    def __init__(self, settings: FBCCSettings, setup: Setup):
        super().__init__(settings, setup)
        self.instance_form = losses.ContrastForm(settings.instance_temperature, settings.positive_in_denominator)
        self.cluster_form = losses.ContrastForm(settings.cluster_temperature, settings.positive_in_denominator)
        self.distils_from_students = settings.distill_from == "students"
        self.distillation = choose_distillation(settings, self.instance_form)
        loaded = plugins.get_definitions("loss")  # A model that only predicts can do without them.
        self.plugin_losses = {
            name: (weight, loaded[name]) for name, weight in settings.weights.plugin_weights.items() if name in loaded
        }

        self.teacher = self.new_teacher()
        with self.seeded("cluster layer"):
            self.cluster_layer = build_cluster_layer(self.teacher.width)
        with self.seeded("student"):
            self.student = self._build_student() if settings.has_student else None
        self.replay = Replay(setup.row_width) if settings.weights.replay else None
        self.projector: nn.Module
        self.heads = nn.ModuleList()
        self.past = nn.ModuleList()  # Frozen students, each followed by its projector.
        self.predictors = nn.ModuleList()
        self.old_heads = nn.ModuleList()  # The cluster layer and head as each frozen student knew them.
        self.register_buffer("prototypes", torch.zeros(0, EMBEDDING_WIDTH))

    def _build_student(self) -> Encoder:
        name, width, setup = self.settings.student, self.teacher.width, self.setup
        if setup.on_rows:
            return build_row_student(name, width, setup.row_width)
        return build_student(name, width, setup.image_shape.channels, setup.image_shape.size)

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
            self.projector = build_instance_projector(self.teacher.width)
        self.prototypes = torch.cat([self.prototypes, self.prototypes.new_zeros(clusters, EMBEDDING_WIDTH)])

    def _freeze_last_task(self) -> None:
        # The live student trains on, so each task's student starts from the last one's weights.
        source = self.student if self.student and self.distils_from_students else self.teacher
        self.past.append(Frozen(deepcopy(source), self.projector))
        if self.settings.weights.distillation:
            with self.seeded("predictor"):
                self.predictors.append(build_predictor(on_rows=self.setup.on_rows))
        if self.settings.weights.old_heads:
            self.old_heads.append(Frozen(deepcopy(self.cluster_layer), deepcopy(self.heads[-1])))
        max_frozen = self.settings.students - 1 if self.distils_from_students else 1
        if len(self.past) > max_frozen:
            del self.past[0], self.predictors[:1], self.old_heads[:1]

    def phases(self) -> dict[str, Phase]:
        self.negatives = self.prototypes[self.prototypes.any(dim=1)] if self.settings.prototypes else None
        lr = self.settings.lr
        optimiser = build_adam(
            ([self.teacher, self.cluster_layer], lr.first_teacher if self.task == 1 else lr.teacher),
            ([self.heads if self.replay else self.heads[-1], self.projector, self.predictors], lr.heads),
        )
        teacher_pass = TeacherPass(self)
        if teacher_pass.extra_weights:
            optimiser.add_param_group({"params": list(teacher_pass.extra_weights), "lr": lr.heads})
        phases = {"teacher": Phase(teacher_pass, optimiser)}
        if self.student:
            phases["student"] = Phase(self.student, build_adam(([self.student], lr.student)))
        return phases

    def step(self, batch: Batch, learners: Learners) -> None:
        views, weights = batch.views(), self.settings.weights

        # Forward distillation: the teacher learns this task while matching the frozen students.
        teacher = learners["teacher"]
        old_rows, old_labels = self.replay.sample(batch) if self.replay and self.task > 1 else (None, None)
        outputs = {name: batch.gather(output) for name, output in teacher(views, old_rows).items()}
        features, embeddings, probabilities = outputs["features"], outputs["embeddings"], outputs["probabilities"]
        step = Step(features, embeddings, probabilities, run=lambda network: batch.gather(network(views)))
        teacher.minimise(
            contrastive=(weights.contrastive, losses.instance_contrast(embeddings, self.negatives, self.instance_form)),
            clustering=(weights.clustering, losses.cluster_contrast(probabilities, self.cluster_form)),
            entropy=(-weights.entropy, losses.entropy_with_slack(probabilities, self.settings.entropy_slack)),
            **self._compute_past_terms(outputs, old_labels),
            **self._compute_plugin_terms(step),
        )

        # Backward distillation: this task's student learns the teacher's outputs on the same batch.
        if student := learners.get("student"):
            student_features = batch.gather(student(views))
            contrast = self.distillation.student_loss(self.projector(student_features), embeddings)
            student.minimise(
                student_features=(weights.student_features, mse_loss(student_features, features.detach())),
                student_contrastive=(weights.student_contrastive, contrast),
            )

    def _compute_past_terms(self, outputs: dict[str, Tensor], old_labels: Tensor | None) -> LossTerms:
        """Return the teacher's losses that keep it from forgetting earlier tasks."""
        weights = self.settings.weights
        terms: LossTerms = {}
        if self.predictors:
            distillation = self.distillation.teacher_loss(outputs["predictions"], outputs["targets"], self.task)
            terms["distillation"] = weights.distillation, distillation
        if self.old_heads:
            terms["old_heads"] = weights.old_heads, outputs["old_head_losses"].mean()
        if old_labels is not None:
            task_loss = losses.task_membership_loss(outputs["all_logits"], self.task_columns)
            terms["replay"] = weights.replay, cross_entropy(outputs["replay_logits"][0], old_labels) + task_loss
        return terms

    def extra_losses(self, step: Step) -> LossTerms:
        """Return more terms for the teacher to minimise, as {name: (weight, loss)}."""
        return {}

    def extra_modules(self) -> list[nn.Module]:
        """Return what a subclass has added. Those weights that require gradients train with the teacher."""
        added = [child for name, child in self.named_children() if name not in PARTS and count_parameters(child)]
        return [*added, nn.ParameterList(self.parameters(recurse=False))]

    def _compute_plugin_terms(self, step: Step) -> LossTerms:
        terms = {name: (weight, loss(step)) for name, (weight, loss) in self.plugin_losses.items()}
        terms |= self.extra_losses(step)
        for name, (_, value) in terms.items():
            if not (isinstance(value, Tensor) and value.ndim == 0):
                actual = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
                raise BadInput(f"the loss {name} must return one number as a tensor, not {actual}")
        return terms

    def finish_task(self, inputs: TaskInputs) -> None:
        """Set each new prototype to the mean embedding of the images whose two views both chose its cluster (eq. 7)."""
        sums = torch.zeros_like(self.prototypes[self.task_columns])
        for views in inputs.views():
            features = self.teacher(views)
            first, second = one_hot(self._score_new_clusters(features).argmax(dim=2), len(sums))
            both_chose = (first * second).T.float()
            sums += both_chose @ normalize(self.projector(features), dim=2).sum(dim=0)
        self.prototypes[self.task_columns] = normalize(sums, dim=1)
        if self.replay:
            classifier = nn.Sequential(self.teacher, self.cluster_layer, self.heads[-1])
            self.replay.fit(inputs, classifier, self.task_columns)

    def _score_new_clusters(self, features: Tensor) -> Tensor:
        return self.heads[-1](self.cluster_layer(features))

    def embed(self, inputs: Tensor) -> Tensor:
        return self.teacher(inputs)

    def describe(self, inputs: Tensor) -> Description:
        features = self.teacher(inputs)
        labels = self._score_new_clusters(features).argmax(dim=1)
        if self.settings.split == "head":
            return Description([], [labels])
        if self.settings.split == "features":
            return Description([features], [])
        if self.setup.on_rows or not self.student:  # On rows, more spaces would take longer than the training.
            return Description([features], [labels])
        return Description([features, self.projector(features), extract_trunk(self.student)(inputs)], [labels])

    def get_trunks(self) -> Trunks:
        training = [extract_trunk(network) for network in (self.teacher, self.student) if network]
        past = [extract_trunk(cast(Encoder, network)) for network, _ in cast(list[Frozen], self.past)]
        return Trunks(training, past if self.settings.has_anchors else [], 1 if self.distils_from_students else 0)

    def score_with_heads(self, inputs: Tensor) -> Tensor:
        hidden = self.cluster_layer(self.teacher(inputs))
        if self.replay:  # The heads were trained against each other.
            return torch.cat([head(hidden) for head in self.heads], dim=1).log_softmax(dim=1)
        return torch.cat([head(hidden).log_softmax(dim=1) for head in self.heads], dim=1)

    def score_by_network(self, inputs: Tensor) -> dict[str, Tensor]:
        networks = {"teacher": self.teacher, "student": self.student}
        return {name: self._score_new_clusters(network(inputs)) for name, network in networks.items() if network}

    def count_parameters_by_role(self) -> dict[str, int]:
        frozen = sum(count_parameters(network) for network, _ in cast(list[Frozen], self.past))
        counts = {
            "teacher": count_parameters(self.teacher, self.cluster_layer),
            "students": count_parameters(self.student) if self.student else 0,
            "heads": count_parameters(self.heads, self.old_heads),
            "projectors": count_parameters(self.projector, self.past) - frozen,
            "predictors": count_parameters(self.predictors),
            "prototypes": self.prototypes.numel(),
            "experts": 0,
        }
        counts["students" if self.distils_from_students else "teacher"] += frozen
        if self.replay:
            counts["replay"] = count_stored_values(self.replay)
        added = [
            tensor for name, tensor in self.state_dict().items() if name.split(".")[0] not in {*PARTS, "prototypes"}
        ]
        if added:
            counts["extra"] = sum(tensor.numel() for tensor in added)
        return counts
