"""pixels -> [backbone] -> inputs -> method -> features -> assigner -> parts -> cluster table -> clusters."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from fbcc.assigners import recurring
from fbcc.assigners.base import Assigner, Homes, Part, Regrouping, Scores
from fbcc.assigners.registry import ASSIGNERS
from fbcc.basics import seeds
from fbcc.clustering.joining import Rule
from fbcc.data.batches import Replayed, TaskInputs
from fbcc.data.embedder import Embedder
from fbcc.data.images.shape import Framing, Shape
from fbcc.data.inputs import InputShape, RowShape
from fbcc.data.rows import TaskRows
from fbcc.data.stream import Recurrence, Task
from fbcc.methods.base import Setup
from fbcc.methods.registry import build_method
from fbcc.model.history import Before, Change, altered, trimmed
from fbcc.model.settings import ModelSettings
from fbcc.model.table import ClusterTable
from fbcc.networks import precision
from fbcc.networks.backbone import Backbone
from fbcc.networks.pretrained import fetch_weights
from fbcc.networks.shortcuts import channels_last
from fbcc.networks.sizes import bytes_kept
from fbcc.networks.weights import Tensors
from fbcc.storage.records import Record


class Model(nn.Module):
    on_device: Tensor

    def __init__(
        self, settings: ModelSettings, shape: InputShape, backbone: Backbone | None = None, *, scored: bool = False
    ):
        """Untrained, for images or embeddings of this `shape`. With a `backbone`, the method takes its rows.

        A `scored` model also fits the assigners that its settings list `beside` its own. It does not keep them.
        """
        super().__init__()
        self.settings, self.shape, self.backbone = settings, shape, backbone
        self.register_buffer("on_device", torch.zeros(0), persistent=False)  # A new model may hold no other tensor.
        self.table = ClusterTable()
        self.history: list[Change] = []
        self.origin: str | None = None  # Tells one model from another, whatever is done to either.
        setup = Setup(settings.teacher, RowShape(backbone.width) if backbone else shape, settings.seed)
        own, *others = settings.method.assigners[: None if scored and settings.scoring.beside else 1]
        with seeds.seeded(settings.seed, "model"):  # For a plug-in that does not seed itself.
            self.method = build_method(settings.method, setup)
            self.assigner = ASSIGNERS[own](self.method)
            self.beside = nn.ModuleDict({name: ASSIGNERS[name](self.method) for name in others})

    @classmethod
    def new(
        cls, settings: ModelSettings, shape: InputShape, backbone: Backbone | None = None, *, scored: bool = False
    ) -> Self:
        """Ready for its first task, with any pretrained weights fetched."""
        model = cls(settings, shape, backbone or settings.new_backbone(shape), scored=scored)
        fetch_weights(model)
        return model

    @property
    def task(self) -> int:
        return self.method.task

    @property
    def device(self) -> torch.device:
        return self.on_device.device

    @property
    def takes_embeddings(self) -> bool:
        return isinstance(self.shape, RowShape)

    @property
    def classes(self) -> list[str]:
        """The clusters' names, if the method is supervised."""
        return [str(cluster.name) for cluster in self.table.clusters] if self.settings.method.supervised else []

    def columns_of(self, task: int) -> list[int]:
        """Of the clusters that the task made or joined; or of all, if it had too few images for either."""
        columns = self.table.columns_by_part()
        own = {columns[part] for part in self.assigner.parts_of(task) if part in columns}
        return sorted(own or range(len(self.table.clusters)))

    def move_to(self, device: torch.device) -> Self:
        precision.prepare(device)
        channels_last(self.to(device))
        return self

    def inputs_of(self, given: np.ndarray) -> np.ndarray:
        """What the method takes, from a user's pixels or embeddings."""
        return Embedder(self.backbone)(given, self.device) if self.backbone else given

    def forward(self, inputs: Tensor, assigner: Callable[..., Scores] | None = None) -> Scores:
        """(B, clusters) scores by the model's own assigner, or by one of those `beside` it."""
        by_part: Scores = (assigner or self.assigner)(self.method, inputs)
        return Scores(
            self._by_cluster(by_part.log_scores, torch.logsumexp) / self.table.temperature,
            None if by_part.remoteness is None else self._by_cluster(by_part.remoteness, torch.amin),
        )

    def _by_cluster(self, by_part: Tensor, join: Callable[[Tensor, int], Tensor]) -> Tensor:
        joined = by_part[:, [cluster.parts[0] for cluster in self.table.clusters]]
        for column, cluster in enumerate(self.table.clusters):
            if len(cluster.parts) > 1:
                joined[:, column] = join(by_part[:, list(cluster.parts)], 1)
        return joined

    def task_inputs(self, task: Task, number: int) -> TaskInputs:
        kind = TaskRows if self.method.setup.on_rows else TaskInputs
        return kind(task.inputs, self.settings.augment, self.device, self.settings.seed, number, task.labels)

    @torch.no_grad()
    def clusters_to_train(self, task: Task) -> int:
        """How many clusters the method is to learn on its next task."""
        if not task.recurrence:
            return task.clusters
        inputs = self.task_inputs(task, self.task + 1)
        return self.assigner.clusters_to_train(self.eval().method, inputs, self.rule(task.recurrence))

    def start_task(self, clusters: int) -> None:
        with seeds.seeded(self.settings.seed, self.task + 1, "start"):
            self.method.start_task(clusters)
            for assigner in self._assigners():
                assigner.start_task(self.method)

    @torch.no_grad()
    def finish_task(self, inputs: TaskInputs, recurrence: Recurrence | None, classes: Sequence[str] = ()) -> None:
        """Fit the task's parts, and give them their clusters. Without a `recurrence`, each makes a new one."""
        self.eval()
        method, assigner = self.method, self.assigner
        rule = self.rule(recurrence) if recurrence else None
        kept_before = Replayed(*(tensor.clone() for tensor in method.kept()))
        parts_before, issued = list(assigner.parts), self.table.issued
        with method.seeded("finish"):
            method.finish_task(inputs)
            inputs = inputs.replaying(kept_before)
            grouping = assigner.group(method, inputs, self.table.clusters, rule)
            for each in self._assigners():
                each.fit(method, inputs, grouping)
        arrivals = assigner.count_images(method, inputs, grouping)

        homes = grouping.homes or self._homes_after_the_fit(inputs, rule)
        moves = grouping.regrouping.moves if grouping.regrouping else ()
        table = self.table.regrouped(homes, assigner.parts, self.task, classes, before=parts_before, moves=moves)
        table = table.marked(range(issued, table.issued), counted=rule is None).with_arrivals(arrivals)
        temperature = assigner.temperature(method, inputs, grouping, table.columns_by_part())
        self.table = replace(table, temperature=temperature or table.temperature)

    @torch.no_grad()
    def adopt(self, regrouping: Regrouping) -> None:
        """Regroup what was learned, outside any task."""
        before, (_, homes, moves, *_) = list(self.assigner.parts), regrouping
        self.assigner.adopt(regrouping, self.task)
        self.table = self.table.regrouped(homes, self.assigner.parts, self.task, before=before, moves=moves)

    def rule(self, recurrence: Recurrence) -> Rule:
        settings = self.settings.clustering
        return Rule(recurrence.new, settings.fineness if recurrence.new is None else 1.0, settings.smallest)

    def _homes_after_the_fit(self, inputs: TaskInputs, rule: Rule | None) -> Homes:
        if rule is None:
            return recurring.all_new(self.assigner.parts_of(self.task), self.table.clusters)
        return recurring.homes_by_remoteness(self.method, self.assigner, inputs, self.table.clusters, rule)

    def end_task(self) -> Self:
        for assigner in self._assigners():
            assigner.end_task()
        return self

    def _assigners(self) -> list[Assigner]:
        return [self.assigner, *cast(Iterable[Assigner], self.beside.values())]

    def structure(self) -> Record:
        """What its tasks have built, apart from the tensors. Model folders and checkpoints both store it."""
        return {
            "tasks": list(self.method.clusters),
            "parts": [part._asdict() for part in self.assigner.parts],
            "table": self.table.to_record(),
        }

    def grow_to(self, structure: Record, *, within_task: bool = False) -> Self:
        """Take on a later `structure`, with the modules that it implies, for `load_state_dict` to fill."""
        for clusters in structure["tasks"][self.task :]:
            self.start_task(clusters)
        for assigner in self._assigners():
            assigner.parts = [Part(**part) for part in structure["parts"]]
        self.table = ClusterTable.from_record(structure["table"])
        return self if within_task else self.end_task()

    def own_tensors(self) -> Tensors:
        """The method's and its own assigner's."""
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("beside.")}

    def to_record(self) -> Record:
        """With `own_tensors` and the backbone, all of it but its history."""
        shape = self.shape._asdict()
        if isinstance(self.shape, Shape):
            shape["framing"] = self.shape.framing._asdict()
        settings = self.settings.model_dump(mode="json", include=set(ModelSettings.model_fields))
        return {"settings": settings, "plugins": self.settings.plugin_names(), "shape": shape, **self.structure()}

    @classmethod
    def from_record(cls, record: Record, backbone: Backbone | None, settings: ModelSettings | None = None) -> Self:
        """With the right modules, for `load_state_dict` to fill."""
        settings = settings or ModelSettings.model_validate(record["settings"])
        return cls(settings, shape_in(record), backbone).grow_to(record).eval()

    def succeed(self, earlier: "Model | None", verb: str, detail: str, receipt: Record | None = None) -> Self:
        """Take on the history of the model that this was made from, and add the change that made it."""
        self.origin, past, before = secrets.token_hex(6), [], None
        if earlier:
            self.origin, past = earlier.origin or self.origin, earlier.history
            before = Before(earlier.to_record(), altered(earlier.own_tensors(), self.own_tensors()))
        self.history = trimmed([*past, Change.now(verb, detail, before, receipt)], self.stored()["bytes"])
        return self

    def summary(self) -> dict[str, Any]:
        """What `fbcc model info` shows."""
        return {
            "method": self.settings.method.name,
            "tasks": self.task,
            "parameters": self.parameter_counts()["total"],
            "clusters": [
                {"cluster": cluster.number, "name": cluster.name, "images": cluster.images, "task": cluster.task}
                for cluster in self.table.clusters
            ],
            "history": [change.summary() for change in self.history],
        }

    def parameter_counts(self) -> dict[str, int]:
        counts = Counter(self.method.parameter_counts())
        counts.update(self.assigner.parameter_counts())
        if self.backbone:
            counts["teacher"] += self.backbone.parameter_count
        return {**counts, "total": counts.total()}

    def stored(self) -> dict[str, int]:
        """`bytes` covers everything that the model holds, its images included."""
        images = len(self.method.kept().images)
        size = bytes_kept(self.method) + bytes_kept(self.assigner) + (self.backbone.bytes if self.backbone else 0)
        uses = {use: min(most, images) for use, most in self.settings.method.image_uses().items()}
        return {"images": images, "bytes": size} | uses


def shape_in(record: Record) -> InputShape:
    shape = record["shape"]
    return RowShape(**shape) if "width" in shape else Shape(**shape | {"framing": Framing(**shape["framing"])})
