"""The data of one command: each stream is loaded once, and each image is embedded once."""

import logging
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from fbcc.data.embedder import Embedder, FeatureCache, here
from fbcc.data.stream import Stream
from fbcc.runs.config import Config
from fbcc.runs.trial_run import Preview, preview
from fbcc.runtime.placement import Placement, ScaleSettings
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass
class Streams:
    workspace: Workspace
    loaded: dict[str, Stream] = field(default_factory=dict)
    previews: dict[str, Preview] = field(default_factory=dict)
    features: dict[str, FeatureCache] = field(default_factory=dict)
    """By backbone."""
    in_rows: dict[tuple[str, str], Stream] = field(default_factory=dict)
    references: dict[int, Any] = field(default_factory=dict)

    def of(self, config: Config) -> Stream:
        """As it is read from its files, which is enough to check and to identify a run."""
        if config.stream_key not in self.loaded:
            self.loaded[config.stream_key] = config.load_stream(self.workspace.cache)
        return self.loaded[config.stream_key]

    def preview(self, config: Config) -> Preview:
        key = config.model_dump_json()
        if key not in self.previews:
            self.previews[key] = preview(config, self.of(config))
        return self.previews[key]

    def to_train_on(self, config: Config, cluster: Placement | None = None) -> Stream:
        """In rows, if the model has a backbone. Its images are embedded on the `cluster`, or else in this process."""
        stream = self.of(config)
        backbone = config.new_backbone(stream.shape)
        if not backbone:
            return stream
        key = config.stream_key, backbone.digest
        if key not in self.in_rows:
            cache = self.features.setdefault(backbone.digest, {})
            self.in_rows[key] = embedded(stream, Embedder(backbone, cache), config.scale, cluster)
        return self.in_rows[key]

    def in_ray(self, config: Config) -> Any:
        """A reference to `to_train_on` in Ray's object store, so that only this process has to find the files."""
        import ray

        stream = self.to_train_on(config)
        if id(stream) not in self.references:
            self.references[id(stream)] = ray.put(stream)
        return self.references[id(stream)]


def embedded(stream: Stream, embedder: Embedder, scale: ScaleSettings, cluster: Placement | None) -> Stream:
    """A cluster of one machine is not used: this process has all its cores, and needs no time to start."""
    log.info("Embedding the images with the frozen teacher")
    if cluster is None or cluster.one_machine:
        device = torch.device("cuda" if scale.gpu and torch.cuda.is_available() else "cpu")
        return stream.embedded(embedder, here(device))
    from fbcc.runtime.shards import map_batches

    return stream.embedded(embedder, partial(map_batches, placement=cluster))
