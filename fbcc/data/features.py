"""The table of features that all the runs of a command index."""

import logging
from collections import defaultdict

import numpy as np

from fbcc.basics.wording import format_count
from fbcc.data.augment import AugmentSettings, Recipe
from fbcc.data.embedder import Embedder, Mapper, stack_batches
from fbcc.data.reader import DatasetReader
from fbcc.data.stream import IndexedStream, Stream, Task, compute_thumbnails
from fbcc.data.table import Table
from fbcc.data.views import ViewEmbedder, Views, choose_viewed
from fbcc.networks.backbone import Backbone

log = logging.getLogger(__name__)

Positions = dict[bytes, int]
"""The position of a row in a table, by the digest of its image's pixels."""


class FeatureTable:
    """One backbone's row and a thumbnail for each distinct image that a stream has asked for, and their views' rows."""

    def __init__(self) -> None:
        self.rows, self.thumbnails, self.views = Table(), Table(), Table()
        self._positions: Positions = {}
        self._view_positions: defaultdict[tuple[Recipe, int], Positions] = defaultdict(dict)

    def index(
        self, stream: Stream, reader: DatasetReader, backbone: Backbone, augment: AugmentSettings, mapper: Mapper
    ) -> IndexedStream:
        """Return a stream of positions in `reader` as one in this table. Whatever it lacks is embedded first."""
        # Each kind of row is embedded in one call, because a cluster's workers start slowly.
        if missing := _find_missing(np.concatenate(stream.list_arrays()), reader, self._positions):
            images = list(missing.values())
            positions = self.rows.append(Embedder(backbone).embed(images, mapper))
            self.thumbnails.append(np.concatenate([compute_thumbnails(batch) for batch in stack_batches(images)]))
            self._positions.update(zip(missing, positions.tolist(), strict=True))
        if augment.views_per_image:
            stream = self._add_views(stream, reader, backbone, augment, mapper)
        in_table = stream.map_inputs(lambda positions: _look_up(positions, reader, self._positions))
        return IndexedStream(in_table, self.rows, self.thumbnails, self.views)

    def _add_views(
        self, stream: Stream, reader: DatasetReader, backbone: Backbone, augment: AugmentSettings, mapper: Mapper
    ) -> Stream:
        training = np.concatenate([task.inputs for task in stream.tasks])
        viewed = training[choose_viewed(reader.digest_inputs(training), augment)]
        recipe, numbers = augment.recipe, range(augment.views_per_image)
        for number in numbers:
            known = self._view_positions[recipe, number]
            if missing := _find_missing(viewed, reader, known):
                log.info("Embedding a view of %s", format_count(len(missing), "image"))
                batches = mapper(ViewEmbedder(backbone, recipe, [number]), list(missing.values()))
                positions = self.views.append(np.concatenate(list(batches)))
                known.update(zip(missing, positions.tolist(), strict=True))

        def find_views(task: Task) -> Views:
            indices = np.flatnonzero(np.isin(task.inputs, viewed))
            by_number = [_look_up(task.inputs[indices], reader, self._view_positions[recipe, n]) for n in numbers]
            return Views(indices, np.stack(by_number, axis=1))

        return stream.with_views(find_views)


def _find_missing(wanted: np.ndarray, reader: DatasetReader, known: Positions) -> dict[bytes, np.ndarray]:
    """Return the pixels at those of the reader's `wanted` positions that have no row yet, by their digests."""
    by_digest = dict(zip(reader.digest_inputs(wanted), wanted.tolist(), strict=True))
    return {digest: reader.table[position] for digest, position in by_digest.items() if digest not in known}


def _look_up(positions: np.ndarray, reader: DatasetReader, known: Positions) -> np.ndarray:
    return np.array([known[digest] for digest in reader.digest_inputs(positions)], np.int64)
