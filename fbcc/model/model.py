"""pixels -> [backbone] -> inputs -> [whitening] -> method -> features -> assigner -> parts -> table -> clusters."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from fbcc.assigners.base import Assigner, Scores
from fbcc.assigners.curation import Correctable
from fbcc.assigners.recurring import place_parts
from fbcc.assigners.registry import ASSIGNERS
from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.clustering.joining import JoiningRule
from fbcc.data.batches import KeptImages, TaskInputs
from fbcc.data.embedder import Embedder
from fbcc.data.images.shape import Framing, Shape
from fbcc.data.inputs import InputShape, RowShape
from fbcc.data.stream import Recurrence, Task
from fbcc.data.task_inputs import choose_inputs_class
from fbcc.methods.base import Setup
from fbcc.methods.registry import build_method
from fbcc.model import corrections
from fbcc.model.history import Change, UndoState, copy_altered_tensors, limit_undo_states
from fbcc.model.scoring import reduce_parts, score_clusters
from fbcc.model.settings import ModelSettings
from fbcc.model.table import ClusterTable
from fbcc.networks import precision
from fbcc.networks.backbone import Backbone
from fbcc.networks.pretrained import fetch_weights
from fbcc.networks.shortcuts import convert_to_channels_last
from fbcc.networks.sizes import count_stored_bytes, count_stored_values
from fbcc.networks.weights import Tensors
from fbcc.networks.whitening import Whitening
from fbcc.storage.records import Record


class Model(nn.Module):
    """A method, an assigner and a cluster table, with any backbone and the history of their changes."""

    on_device: Tensor

    def __init__(
        self, settings: ModelSettings, shape: InputShape, backbone: Backbone | None = None, *, scored: bool = False
    ):
        """Build an untrained model for images or embeddings of this `shape`. With a `backbone`, the method takes rows.

        A `scored` model also fits the assigners that its settings list `beside` its own. It does not keep them.
        """
        super().__init__()
        self.settings, self.shape, self.backbone = settings, shape, backbone
        self.register_buffer("on_device", torch.zeros(0), persistent=False)  # A new model may hold no other tensor.
        self.table = ClusterTable()
        self.history: list[Change] = []
        self.origin: str | None = None  # Tells one model from another, whatever is done to either.
        setup = Setup(settings.teacher, RowShape(backbone.width) if backbone else shape, settings.seed)
        if settings.augment.views_per_image and not setup.on_rows:
            raise BadInput("augment.views and augment.whiten need features, as in the preset features")
        self.whitening = Whitening(setup.row_width) if settings.augment.whiten else nn.Identity()
        assigner_name, *beside_names = settings.method.assigners[: None if scored and settings.scoring.beside else 1]
        with seeds.seeded(settings.seed, "model"):  # For a plug-in that does not seed itself.
            self.method = build_method(settings.method, setup)
            self.assigner = ASSIGNERS[assigner_name](self.method)
            self.beside = nn.ModuleDict({name: ASSIGNERS[name](self.method) for name in beside_names})

    @classmethod
    def new(
        cls, settings: ModelSettings, shape: InputShape, backbone: Backbone | None = None, *, scored: bool = False
    ) -> Self:
        """Build a model that is ready for its first task, with any pretrained weights fetched."""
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

    def get_cluster_indices(self, task: int) -> list[int]:
        """Return the indices of the clusters that the task made or joined; or of all, if it had too few images."""
        index_by_part = self.table.index_by_part
        indices = {index_by_part[part] for part in self.assigner.get_task_parts(task) if part in index_by_part}
        return sorted(indices or range(len(self.table.clusters)))

    def move_to(self, device: torch.device) -> Self:
        precision.configure_device(device)
        convert_to_channels_last(self.to(device))
        return self

    def prepare_inputs(self, arrays: np.ndarray) -> np.ndarray:
        """Return the model's inputs for a user's pixels or embeddings."""
        return Embedder(self.backbone)(arrays, self.device) if self.backbone else arrays

    def forward(self, inputs: Tensor, assigner: Callable[..., Scores] | None = None) -> Scores:
        """Return the (B, clusters) scores by the model's own assigner, or by one of those `beside` it."""
        by_part = self.score_parts(inputs, assigner)
        log_scores = score_clusters(by_part.log_scores, self.table, self.assigner.local_parts) / self.table.temperature
        if by_part.remoteness is None:
            return Scores(log_scores)
        parts = [cluster.parts for cluster in self.table.clusters]
        return Scores(log_scores, reduce_parts(by_part.remoteness, parts, torch.amin))

    def score_parts(self, inputs: Tensor, assigner: Callable[..., Scores] | None = None) -> Scores:
        return (assigner or self.assigner)(self.method, self.whitening(inputs))

    def embed(self, inputs: Tensor) -> Tensor:
        return self.method.embed(self.whitening(inputs))

    def score_by_network(self, inputs: Tensor) -> dict[str, Tensor]:
        return self.method.score_by_network(self.whitening(inputs))

    def task_inputs(self, task: Task, number: int) -> TaskInputs:
        """Return a task as the method takes it. The first task fits any whitening, which must then never move."""
        if isinstance(self.whitening, Whitening):
            if number == 1:
                assert task.views
                rows = torch.tensor(task.inputs[task.views.indices], device=self.device)
                self.whitening.fit(rows, rows.new_tensor(task.views.rows), self.settings.augment.whiten_ridge)
            whitened_views = task.views and task.views._replace(rows=self._whiten(task.views.rows))
            task = replace(task, inputs=self._whiten(task.inputs), views=whitened_views)
        inputs_class = choose_inputs_class(self.method.setup.shape)
        return inputs_class.from_task(task, self.settings.augment, self.device, self.settings.seed, number)

    def _whiten(self, rows: np.ndarray) -> np.ndarray:
        return self.whitening(torch.tensor(rows, device=self.device)).cpu().numpy()

    @torch.no_grad()
    def choose_cluster_count(self, task: Task) -> int:
        """Return how many clusters the method is to learn on its next task."""
        if not task.recurrence:
            return task.clusters
        if task.recurrence.present and not self.assigner.finds_cluster_count:
            return task.recurrence.present
        inputs = self.task_inputs(task, self.task + 1)
        return self.assigner.choose_cluster_count(self.eval().method, inputs, self.make_joining_rule(task.recurrence))

    def start_task(self, clusters: int) -> None:
        with seeds.seeded(self.settings.seed, self.task + 1, "start"):
            self.method.start_task(clusters)
            for assigner in self._list_assigners():
                assigner.start_task(self.method)

    @torch.no_grad()
    def finish_task(self, inputs: TaskInputs, recurrence: Recurrence | None, classes: Sequence[str] = ()) -> None:
        """Fit the task's parts, and give them their clusters. Without a `recurrence`, each makes a new one."""
        self.eval()
        method, assigner = self.method, self.assigner
        rule = self.make_joining_rule(recurrence) if recurrence else None
        kept_before = KeptImages(*(tensor.clone() for tensor in method.get_kept_images()))
        old_parts = list(assigner.parts)
        with method.seeded("finish"):
            method.finish_task(inputs)
            inputs = inputs.with_replay(kept_before)
            partition = assigner.cluster_task(method, inputs, self.table.clusters, rule)
            for any_assigner in self._list_assigners():
                any_assigner.fit(method, inputs, partition)
        images_by_part = assigner.count_images(method, inputs, partition)
        assigner.compress()

        destinations = partition.destinations or place_parts(method, assigner, inputs, self.table.clusters, rule)
        table = self.table.with_destinations(
            destinations, assigner.parts, self.task, classes, old_parts=old_parts, moves=partition.moves
        )
        new_numbers = range(self.table.issued, table.issued)
        table = table.with_flags(new_numbers, counted=rule is None).with_arrivals(images_by_part)
        index_by_part = {part: index for part, index in table.index_by_part.items() if part not in assigner.local_parts}
        temperature = assigner.fit_temperature(method, inputs, partition, index_by_part)
        self.table = replace(table, temperature=temperature or table.temperature)

    def make_joining_rule(self, recurrence: Recurrence) -> JoiningRule:
        settings = self.settings.clustering
        return JoiningRule(recurrence.new, settings.fineness if recurrence.new is None else 1.0, settings.smallest)

    def end_task(self) -> Self:
        for assigner in self._list_assigners():
            assigner.end_task()
        return self

    def _list_assigners(self) -> list[Assigner]:
        return [self.assigner, *cast(Iterable[Assigner], self.beside.values())]

    def get_structure(self) -> Record:
        """Return what the tasks have built, apart from the tensors. Model folders and checkpoints both store it."""
        return {"tasks": list(self.method.clusters), **self.assigner.to_record(), "table": self.table.to_record()}

    def grow_to(self, structure: Record, *, within_task: bool = False) -> Self:
        """Take on a later `structure`, with the modules that it implies, for `load_state_dict` to fill."""
        for clusters in structure["tasks"][self.task :]:
            self.start_task(clusters)
        for assigner in self._list_assigners():
            assigner.restore(structure)
        self.table = ClusterTable.from_record(structure["table"])
        return self if within_task else self.end_task()

    def get_stored_tensors(self) -> Tensors:
        """Return the tensors of the method and the assigner, without those of the assigners `beside` it."""
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("beside.")}

    def to_record(self) -> Record:
        """Return all of the model as plain data, except its tensors, its backbone and its history."""
        shape = self.shape._asdict()
        if isinstance(self.shape, Shape):
            shape["framing"] = self.shape.framing._asdict()
        settings = self.settings.model_dump(mode="json", include=set(ModelSettings.model_fields))
        return {"settings": settings, "plugins": self.settings.plugin_names(), "shape": shape, **self.get_structure()}

    @classmethod
    def from_record(cls, record: Record, backbone: Backbone | None, settings: ModelSettings | None = None) -> Self:
        """Build a model with the right modules, for `load_state_dict` to fill."""
        settings = settings or ModelSettings.model_validate(record["settings"])
        return cls(settings, read_shape(record), backbone).grow_to(record).eval()

    def record_change(self, earlier: "Model | None", verb: str, detail: str, receipt: Record | None = None) -> Self:
        """Take on the history of the model that this was made from, and add the change that made it.

        Any change may have moved an image that the user placed, so the corrections are fitted again.
        """
        if isinstance(self.assigner, Correctable) and self.assigner.examples:
            targets = corrections.find_targets(self.assigner, self.table)
            self.table = corrections.refit(self.assigner, self.method, self.table, targets)
        self.origin = secrets.token_hex(6)
        past, before = [], None
        if earlier:
            self.origin = earlier.origin or self.origin
            past = earlier.history
            tensors = copy_altered_tensors(earlier.get_stored_tensors(), self.get_stored_tensors())
            before = UndoState(earlier.to_record(), tensors)
        change = Change.now(verb, detail, before, receipt)
        self.history = limit_undo_states([*past, change], self.measure_storage()["bytes"])
        return self

    def summary(self) -> dict[str, Any]:
        """Return what `fbcc model info` shows."""
        return {
            "method": self.settings.method.name,
            "tasks": self.task,
            "parameters": self.count_parameters_by_role()["total"],
            "clusters": [
                {"cluster": cluster.number, "name": cluster.name, "images": cluster.images, "task": cluster.task}
                for cluster in self.table.clusters
            ],
            "history": [change.summary() for change in self.history],
        }

    def count_parameters_by_role(self) -> dict[str, int]:
        counts = Counter(self.method.count_parameters_by_role())
        counts.update(self.assigner.count_parameters_by_role())
        if self.settings.augment.whiten:
            counts["whitening"] = count_stored_values(self.whitening)
        learned, backbone = counts.total(), self.backbone.parameter_count if self.backbone else 0
        return {**counts, "learned": learned, "backbone": backbone, "total": learned + backbone}

    def measure_storage(self) -> dict[str, int]:
        """Count the images that the model keeps, in all and by use, and the bytes of all that it holds, with those."""
        images = len(self.method.get_kept_images().images)
        backbone_bytes = self.backbone.bytes if self.backbone else 0
        size = sum(map(count_stored_bytes, (self.whitening, self.method, self.assigner))) + backbone_bytes
        uses = {use: min(limit, images) for use, limit in self.settings.method.count_images_by_use().items()}
        return {"images": images, "bytes": size} | uses


def read_shape(record: Record) -> InputShape:
    """Return the shape of the inputs in a record from `Model.to_record`."""
    shape = record["shape"]
    if "width" in shape:
        return RowShape(shape["width"], tuple(shape["offset"]) if shape.get("offset") else None)
    return Shape(**shape | {"framing": Framing(**shape["framing"])})
