"""The data of one command: its streams, for which each image is embedded once."""

import logging
import weakref
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch

from fbcc.data.cutting import Reader
from fbcc.data.embedder import Embedder, FeatureCache, here
from fbcc.data.sources import read_source
from fbcc.data.stream import Stream
from fbcc.runs.config import Config
from fbcc.runs.rehearsal import Preview, preview
from fbcc.runtime.placement import Placement, ScaleSettings
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)

MOST_BYTES = 2**29
"""Of streams as they were read. Every seed of a study may have its own, and one that is dropped is read again."""


@dataclass
class Streams:
    workspace: Workspace
    loaded: dict[str, Stream] = field(default_factory=dict)
    """The least recently used first."""
    read: Reader = field(default_factory=lambda: cache(read_source))
    """Each seed cuts a stream of its own, from files that are listed only once."""
    previews: dict[str, Preview] = field(default_factory=dict)
    features: dict[str, FeatureCache] = field(default_factory=dict)
    """By backbone."""
    in_rows: dict[str, Stream] = field(default_factory=dict)
    references: dict[int, tuple[weakref.ref[Stream], Any]] = field(default_factory=dict)
    """To Ray's copy of each stream, for as long as the stream is kept here."""

    def of(self, config: Config) -> Stream:
        """Enough to check and to identify a run. It is in rows only if those are at hand."""
        return self.in_rows.get(_rows_key(config)) or self._as_read(config)

    def _as_read(self, config: Config) -> Stream:
        key = config.stream_key
        self.loaded[key] = (
            self.loaded.pop(key) if key in self.loaded else config.load_stream(self.workspace.cache, self.read)
        )
        while len(self.loaded) > 1 and sum(map(_bytes_in, self.loaded.values())) > MOST_BYTES:
            del self.loaded[next(iter(self.loaded))]
        return self.loaded[key]

    def preview(self, config: Config) -> Preview:
        key = config.model_dump_json()
        if key not in self.previews:
            self.previews[key] = preview(config, self.of(config))
        return self.previews[key]

    def to_train_on(self, config: Config, cluster: Placement | None = None) -> Stream:
        """In rows, if the model has a backbone. Its images are embedded on the `cluster`, or else in this process."""
        stream = self.of(config)
        if not stream.holds_rows and (backbone := config.new_backbone(stream.shape)):
            if backbone.digest not in self.features:
                log.info("Embedding the images with the frozen teacher")
            known = self.features.setdefault(backbone.digest, {})
            stream = embedded(stream, Embedder(backbone, known), config.scale, cluster)
            self.in_rows[_rows_key(config)] = stream
        return stream

    def in_ray(self, config: Config) -> Any:
        """A reference to `to_train_on` in Ray's object store, so that only this process has to find the files."""
        import ray

        stream = self.to_train_on(config)
        self.references = {key: kept for key, kept in self.references.items() if kept[0]() is not None}
        if id(stream) not in self.references:
            self.references[id(stream)] = weakref.ref(stream), ray.put(stream)
        return self.references[id(stream)][1]


def _rows_key(config: Config) -> str:
    """Equal for runs whose backbones make the same rows of the same stream. An untrained one depends on the seed."""
    teacher = config.teacher
    backbone = [teacher.model_dump(exclude={"width"}), teacher.pretrained or config.seed] if config.has_backbone else []
    return f"{config.stream_key} {backbone}"


def _bytes_in(stream: Stream) -> int:
    return sum(array.nbytes for array in stream.distinct_arrays())


def embedded(stream: Stream, embedder: Embedder, scale: ScaleSettings, cluster: Placement | None) -> Stream:
    """A cluster of one machine is not used: this process has all its cores, and needs no time to start."""
    if cluster is None or cluster.one_machine:
        device = torch.device("cuda" if scale.gpu and torch.cuda.is_available() else "cpu")
        return stream.embedded(embedder, here(device))
    from fbcc.runtime.shards import map_batches

    return stream.embedded(embedder, partial(map_batches, placement=cluster))
