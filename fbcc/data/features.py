"""The table of features that all the runs of a command index."""

import numpy as np

from fbcc.data.embedder import Embedder, Mapper
from fbcc.data.inputs import choose_chunk_size
from fbcc.data.reader import DatasetReader
from fbcc.data.stream import IndexedStream, Stream, compute_thumbnails
from fbcc.data.table import Table
from fbcc.networks.backbone import Backbone


class FeatureTable:
    """One backbone's row and a thumbnail for each distinct image that a stream has asked for."""

    def __init__(self) -> None:
        self.rows, self.thumbnails = Table(), Table()
        self._positions: dict[bytes, int] = {}  # By the digest of an image's pixels.

    def index(self, stream: Stream, reader: DatasetReader, backbone: Backbone, mapper: Mapper) -> IndexedStream:
        """Return a stream of positions in `reader` as one in this table. Images that it lacks are embedded first."""
        wanted = np.concatenate(stream.list_arrays())
        by_digest = dict(zip(reader.digest_inputs(wanted), wanted.tolist(), strict=True))
        missing = {digest: position for digest, position in by_digest.items() if digest not in self._positions}
        if missing:  # In one call, because a cluster's workers start slowly.
            images = [reader.table[position] for position in missing.values()]
            positions = self.rows.append(Embedder(backbone).embed(images, mapper))
            self.thumbnails.append(_shrink(images))
            self._positions.update(zip(missing, positions.tolist(), strict=True))

        def look_up(positions: np.ndarray) -> np.ndarray:
            return np.array([self._positions[digest] for digest in reader.digest_inputs(positions)], np.int64)

        return IndexedStream(stream.map_inputs(look_up), self.rows, self.thumbnails)


def _shrink(images: list[np.ndarray]) -> np.ndarray:
    length = choose_chunk_size(images[0].shape)
    chunks = (np.stack(images[start : start + length]) for start in range(0, len(images), length))
    return np.concatenate([compute_thumbnails(chunk) for chunk in chunks])
