"""images -> method -> features -> assigner -> parts -> cluster table -> clusters."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from fbcc.assigners.base import Assigner, Scores
from fbcc.assigners.gaussians import SharedGaussians
from fbcc.assigners.registry import ASSIGNERS
from fbcc.basics import seeds
from fbcc.data.batches import Replayed, TaskImages
from fbcc.data.stream import Open
from fbcc.grouping import calibration
from fbcc.grouping.joining import Rule
from fbcc.images.shape import Framing, Shape
from fbcc.methods.base import Setup, columns
from fbcc.methods.registry import build_method
from fbcc.model import recurring
from fbcc.model.history import Before, Change, altered, trimmed
from fbcc.model.settings import ModelSettings
from fbcc.model.table import ClusterTable
from fbcc.networks.pretrained import fetch_weights
from fbcc.networks.shortcuts import channels_last


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, shape: Shape, tasks: Sequence[int] = (), scored: bool = False):
        """Untrained, and grown to the shapes that it has in the last of `tasks`, which are numbers of clusters.

        A `scored` model also fits the assigners that its settings list `beside` its own. It does not keep them.
        """
        super().__init__()
        self.settings, self.shape, self.table = settings, shape, ClusterTable()
        self.history: list[Change] = []
        self.origin: str | None = None  # Tells one model from another, whatever is done to either.
        self._found_early: dict[str, Tensor] = {}  # By `parts_for`. It only saves `finish_task` finding the same.
        own, *others = settings.method.assigners
        with seeds.seeded(settings.seed, "model"):  # For a plug-in that does not seed itself.
            self.method = build_method(settings.method, Setup(settings.teacher, shape, settings.seed))
            self.assigner = ASSIGNERS[own](self.method)
            self.beside = nn.ModuleDict({name: ASSIGNERS[name](self.method) for name in others if scored})
        for clusters in tasks:
            self.start_task(clusters)

    @classmethod
    def new(cls, settings: ModelSettings, shape: Shape, scored: bool = False) -> Self:
        """Ready for its first task."""
        model = cls(settings, shape, scored=scored)
        fetch_weights(model)
        return model

    def to_record(self) -> dict[str, Any]:
        """With `own_tensors`, all of it but its history."""
        return {
            "settings": self.settings.model_dump(mode="json", include=set(ModelSettings.model_fields)),
            "plugins": self.settings.plugin_names(),
            "shape": {"channels": self.shape.channels, "size": self.shape.size},
            "framing": self.shape.framing._asdict(),
            "tasks": list(self.method.clusters),
            "corrections": self.assigner.corrections,
            "table": self.table.to_record(),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], settings: ModelSettings | None = None) -> Self:
        """With the right shapes, for `load_state_dict` to fill."""
        settings = settings or ModelSettings.model_validate(record["settings"])
        model = cls(
            settings, Shape(**record["shape"], framing=Framing(**record["framing"])), record["tasks"]
        ).end_task()
        model.table = ClusterTable.from_record(record["table"])
        if record["corrections"]:
            model.assigner.make_room_for_corrections(record["corrections"])
        return model.eval()

    def summary(self) -> dict[str, Any]:
        """What `fbcc model info` shows."""
        clusters = [
            {"cluster": each.number, "name": each.name, "images": each.images, "task": each.task}
            for each in self.table.clusters
        ]
        about = {
            "method": self.settings.method.name,
            "tasks": self.task,
            "parameters": self.parameter_counts()["total"],
        }
        return about | {"clusters": clusters, "history": [change.summary() for change in self.history]}

    def succeed(self, earlier: "Model | None", verb: str, detail: str) -> Self:
        """Take on the history of the model that this was made from, and add the change that made it."""
        tensors, past, before = self.own_tensors(), [], None
        self.origin = secrets.token_hex(6)
        if earlier:
            self.origin, past = earlier.origin or self.origin, earlier.history
            before = Before(earlier.to_record(), altered(earlier.own_tensors(), tensors))
        self.history = trimmed([*past, Change.now(verb, detail, before)], sum(each.nbytes for each in tensors.values()))
        return self

    @property
    def task(self) -> int:
        return self.method.task

    @property
    def device(self) -> torch.device:
        return next(iter(self.state_dict().values())).device

    @property
    def classes(self) -> list[str]:
        """The clusters' names, if the method is supervised."""
        return [str(cluster.name) for cluster in self.table.clusters] if self.settings.method.supervised else []

    def columns_of(self, task: int) -> list[int]:
        """Of the clusters that the task made or joined; or of all, if it had too few images for either."""
        return self.table.holding(columns(self.method.clusters, task)) or list(range(len(self.table.clusters)))

    def move_to(self, device: torch.device) -> Self:
        channels_last(self.to(device))
        return self

    def start_task(self, clusters: int, names: Sequence[str] = ()) -> None:
        first = sum(self.method.clusters)
        with seeds.seeded(self.settings.seed, self.task + 1, "start"):
            self.method.start_task(clusters)
            for assigner in self._assigners():
                assigner.start_task(self.method)
        self.table = self.table.with_task(self.task, range(first, first + clusters), names)

    @torch.no_grad()
    def parts_for(self, images: np.ndarray, told: Open) -> int:
        """For the next task, whose kinds may be known ones."""
        self.eval()
        own = TaskImages(images, self.settings.augment, self.device, self.settings.seed, self.task + 1)
        if isinstance(self.assigner, SharedGaussians):
            homes = recurring.homes_by_means(self.method, self.assigner, self.table.clusters, own, self._rule(told))
            self._found_early = own.found
            return len(homes)
        return recurring.proposed_parts(self.method, own, self._rule(told))

    @torch.no_grad()
    def finish_task(self, images: TaskImages, told: Open | None = None) -> None:
        """Without `told`, each of the task's parts stays a new cluster."""
        self.eval()
        method, own = self.method, columns(self.method.clusters, self.task)
        images.found, self._found_early = images.found | self._found_early, {}
        known, homes = self.table.clusters[: self.table.of_task(self.task).start], None
        if told and isinstance(self.assigner, SharedGaussians):
            homes = recurring.homes_by_means(method, self.assigner, known, images, self._rule(told))

        kept_before = Replayed(*(each.clone() for each in method.kept()))
        with method.seeded("finish"):
            method.finish_task(images)
            for assigner in self._assigners():
                assigner.finish_task(method, images.replaying(kept_before))

        if told:
            homes = homes or recurring.homes_by_remoteness(method, self.assigner, known, images, self._rule(told))
            placed = {part: home for part, home in enumerate(homes, own.start) if home is not None}
            self.table = self.table.regrouped(self.task, placed)
        sizes: Counter[int] = Counter(dict.fromkeys(range(own.start, own.stop), 0))
        for chunk in images.plain():
            sizes.update((own.start + self.assigner(method, chunk).log_scores[:, own].argmax(dim=1)).tolist())
        self.table = self.table.with_arrivals(self.task, sizes)
        if "held-out scores" in images.found:
            self._calibrate(images.found["held-out scores"], images.found["split"] + own.start)

    def _rule(self, told: Open) -> Rule:
        return Rule(told.new, self.settings.clustering.fineness, self.settings.clustering.smallest)

    def _calibrate(self, by_part: Tensor, parts: Tensor) -> None:
        column = {part: column for column, cluster in enumerate(self.table.clusters) for part in cluster.parts}
        own = torch.tensor([column.get(part, -1) for part in parts.tolist()], device=parts.device)
        temperature = calibration.temperature(self._by_cluster(by_part, torch.logsumexp)[own >= 0], own[own >= 0])
        self.table = replace(self.table, temperature=temperature)

    def end_task(self) -> Self:
        for assigner in self._assigners():
            assigner.end_task()
        return self

    def own_tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("beside.")}

    def forward(self, images: Tensor, assigner: Callable[..., Scores] | None = None) -> Scores:
        """(B, clusters) scores by the model's own assigner, or by one of those `beside` it."""
        by_part: Scores = (assigner or self.assigner)(self.method, images)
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

    def parameter_counts(self) -> dict[str, int]:
        counts = Counter(self.method.parameter_counts())
        counts.update(self.assigner.parameter_counts())
        return {**counts, "total": counts.total()}

    def stored(self) -> dict[str, int]:
        """`bytes` covers everything that the model holds, its images included."""
        images, held = len(self.method.kept().images), sum(tensor.nbytes for tensor in self.own_tensors().values())
        uses = {use: min(most, images) for use, most in self.settings.method.image_uses().items()}
        return {"images": images, "bytes": held} | uses

    def _assigners(self) -> list[Assigner]:
        return [self.assigner, *cast(Iterable[Assigner], self.beside.values())]
