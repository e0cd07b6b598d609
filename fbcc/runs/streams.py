"""The data of one command."""

from dataclasses import dataclass, field
from typing import Any

from fbcc.data.stream import Stream
from fbcc.runs.config import Config
from fbcc.storage.workspace import Workspace


@dataclass
class Streams:
    """Each distinct stream, loaded once."""

    workspace: Workspace
    loaded: dict[str, Stream] = field(default_factory=dict)
    references: dict[str, Any] = field(default_factory=dict)

    def of(self, config: Config) -> Stream:
        if config.stream_key not in self.loaded:
            self.loaded[config.stream_key] = config.load_stream(self.workspace.cache)
        return self.loaded[config.stream_key]

    def in_ray(self, config: Config) -> Any:
        """A reference to it in Ray's object store, so that only this process ever has to find the files."""
        import ray

        if config.stream_key not in self.references:
            self.references[config.stream_key] = ray.put(self.of(config))
        return self.references[config.stream_key]
