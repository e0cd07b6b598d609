"""The data of one command. Each image is decoded once and embedded once, however many streams hold it."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.plugins import Plugin
from fbcc.data.cutting import cut_stream, list_drawable
from fbcc.data.embedder import Mapper
from fbcc.data.features import FeatureTable
from fbcc.data.groups import find_groups
from fbcc.data.inputs import RowShape
from fbcc.data.reader import DatasetReader
from fbcc.data.settings import DataSettings
from fbcc.data.stream import IndexedStream, Stream
from fbcc.networks.backbone import Backbone
from fbcc.runs.config import Config
from fbcc.runs.key import RunKey
from fbcc.runs.rehearsal import Preview, preview
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)

READING = {"name", "path", "size", "fit", "background", "colours", "skip_damaged", "centre"}
"""The data settings that decide how images are read. The others only choose among them."""

Screen = Callable[[Stream, DatasetReader], Stream]
"""A function that takes some scored images out of a stream of positions."""


@dataclass
class Streams:
    workspace: Workspace
    screen: Screen | None = None
    _readers: dict[str, DatasetReader] = field(default_factory=dict)
    _cut: dict[str, Stream] = field(default_factory=dict)
    _streams: dict[tuple[str, Screen | None], IndexedStream] = field(default_factory=dict)
    _drawable: dict[str, str] = field(default_factory=dict)
    _features: dict[str, FeatureTable] = field(default_factory=dict)
    _previews: dict[str, Preview] = field(default_factory=dict)

    def screened(self, screen: Screen | None) -> "Streams":
        """Return the same data, with every stream passed through `screen` in place of any other."""
        return replace(self, screen=screen)

    def resolve(self, config: Config) -> Config:
        """Return the config with the defaults that depend on its data, so that all that is stored tells the truth."""
        data = config.data.resolve(self._open(config.data).source)
        return config if data is config.data else config.with_data(data)

    def load(self, config: Config) -> Stream:
        """Return a run's stream as it is read, before any backbone. It is enough to check the run."""
        return self.index(config).load()

    def index(self, config: Config) -> IndexedStream:
        """Return a run's stream as positions among the data set's images."""
        method, augment = config.method, config.augment
        given_views = augment.views_per_image if self._holds_rows(config.data) else 0
        name = f"{method.offline} {method.supervised} {given_views} {config.data.model_dump_json()}", self.screen
        if self._holds_rows(config.data) and not method.takes_rows:
            raise BadInput(f"{method.name} needs images, and this data holds embeddings")
        if name not in self._streams:
            if method.supervised and not config.data.holdout:
                log.warning("data.holdout=0: %s is scored on the images whose labels it was given", method.name)
            stream, reader = self.cut(config.data, supervised=method.supervised)
            if method.offline and any(task.recurrence for task in stream.tasks):
                raise BadInput(f"{method.name} needs each task's classes to be new, and here they recur")
            stream = stream.join_tasks() if method.offline else stream
            indexed = reader.add_given_views(stream, augment) if given_views else IndexedStream(stream, reader.table)
            self._streams[name] = indexed
        return self._streams[name]

    def cut(self, data: DataSettings, *, supervised: bool = False) -> tuple[Stream, DatasetReader]:
        """Return the stream that these settings describe, as positions in the reader's table."""
        name = f"{supervised} {data.model_dump_json()}"
        reader = self._open(data)
        if name not in self._cut:
            with self._hold_cache(data):
                self._cut[name] = cut_stream(reader, data, supervised=supervised)
        return (self.screen(self._cut[name], reader) if self.screen else self._cut[name]), reader

    def embed(self, config: Config, mapper: Mapper) -> tuple[IndexedStream, Backbone | None]:
        """Return a run's stream as its method takes it, and any backbone. `mapper` embeds the images that are new."""
        stream = self.index(config)
        backbone = config.new_backbone(stream.positions.shape)
        if not backbone:
            return stream, None
        if backbone.digest not in self._features:
            log.info("Embedding the images with the frozen teacher")
        features = self._features.setdefault(backbone.digest, FeatureTable())
        return features.index(stream.positions, self._open(config.data), backbone, config.augment, mapper), backbone

    def make_key(self, config: Config, *, drawn: bool = False, more: Iterable[Plugin] = ()) -> RunKey:
        """Return a run's key. If its data is `drawn` afresh for each seed, the key covers all that can be drawn."""
        fingerprint = self.index(config).fingerprint
        drawable = self._digest_drawable(config.data) if drawn or config.data.draw is not None else None
        return RunKey.from_config(config, fingerprint, drawable, more)

    def count_tasks(self, config: Config) -> int:
        return len(self.index(config).positions.tasks)

    def gives_rows(self, config: Config) -> bool:
        """Return whether a run's method takes rows, from a backbone or from the user."""
        return config.has_backbone or self._holds_rows(config.data)

    def preview(self, config: Config) -> Preview:
        name = config.model_dump_json()
        if name not in self._previews:
            self._previews[name] = preview(config, self.load(config))
        return self._previews[name]

    def _holds_rows(self, data: DataSettings) -> bool:
        return isinstance(self._open(data).shape, RowShape)

    def _open(self, data: DataSettings) -> DatasetReader:
        name = f"{data.labelled} {data.model_dump_json(include=READING)}"
        if name not in self._readers:
            with self._hold_cache(data):
                self._readers[name] = DatasetReader(data, self.workspace.cache)
        return self._readers[name]

    def _hold_cache(self, data: DataSettings) -> AbstractContextManager[object]:
        """Return a context that keeps `fbcc clean` out."""
        return storage.lock_for_reading(self.workspace.cache) if data.paths else nullcontext()

    def _digest_drawable(self, data: DataSettings) -> str:
        name = data.model_dump_json(exclude={"draw"})
        if name not in self._drawable:
            reader = self._open(data)
            source = reader.source
            self._drawable[name] = reader.digest_source(
                list_drawable(source, data), find_groups(source, data.resolve(source))
            )
        return self._drawable[name]
