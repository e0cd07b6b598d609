"""A data set as a run reads it. Each image is decoded once, when a stream first asks for it."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from fbcc.data import copies, embeddings
from fbcc.data.augment import AugmentSettings
from fbcc.data.datasets import RawDataset, load_dataset, load_unlabelled_tasks
from fbcc.data.embedder import digest_image
from fbcc.data.images import archives
from fbcc.data.images.cache import decode_to_disk
from fbcc.data.images.shape import Shape, to_square
from fbcc.data.inputs import InputShape, RowShape
from fbcc.data.settings import DataSettings
from fbcc.data.stream import ImageIds, IndexedStream, Stream, Task
from fbcc.data.table import Table
from fbcc.data.views import Views

UNREAD, DAMAGED = -2, -1
"""What stands for the position of an image that is not in the table."""


class DatasetReader:
    """A data set's images at one shape. Each has an *index* in the data set and, once read, a *position* in `table`."""

    def __init__(self, settings: DataSettings, cache: Path):
        self.cache, self.skip_damaged = cache, settings.skip_damaged
        if settings.labelled:
            source = load_dataset(settings.name, next(iter(settings.paths), None), cache)
        else:
            source = load_unlabelled_tasks(settings.name, settings.paths, cache)

        self.shape: InputShape
        if isinstance(source.shape, RowShape):
            width = source.shape.width
            source = _keep_valid_rows(source, width, settings)
            self.shape = RowShape(width, embeddings.find_offset(np.asarray(source.inputs)) if settings.centre else None)
        else:
            self.shape = Shape(source.shape.channels, settings.size or source.shape.size, settings.framing)
        self.source = source
        self.table, self._sketches = Table(), Table()
        self._names = np.arange(len(source.labels)) if source.rows is None else source.rows
        if isinstance(source.inputs, list):
            self._names = np.array(list(map(str, source.inputs)), object)
        self._classes = np.array([*source.classes, None], object)  # So that the label MISSING gives None.
        self._indices: list[np.ndarray] = []  # Those of each block of the table.
        self._positions = np.full(len(source.labels), UNREAD)
        self._input_digests: dict[int, bytes] = {}
        self._source_digests: dict[int, bytes] = {}

    def read(self, indices: np.ndarray) -> np.ndarray:
        """Return these images' positions. New ones are decoded together, so one message lists every damaged file."""
        unread = indices[self._positions[indices] == UNREAD]
        if len(unread):
            inputs, is_readable = self._decode(unread)
            self._positions[unread] = DAMAGED
            self._positions[unread[is_readable]] = self.table.append(inputs)
            self._indices.append(unread[is_readable])
        return self._positions[indices]

    def digest_inputs(self, positions: np.ndarray) -> list[bytes]:
        """Return a digest of the pixels or the row at each position."""
        for position in set(positions.tolist()) - self._input_digests.keys():
            self._input_digests[position] = digest_image(self.table[position])
        return [self._input_digests[position] for position in positions.tolist()]

    def identify(self, indices: np.ndarray) -> ImageIds:
        return ImageIds(indices, self._names[indices], self._classes[self.source.labels[indices]])

    def sketch(self, positions: np.ndarray) -> np.ndarray:
        """Return the sketches by which copies of the inputs at these positions are recognised."""
        for number in range(len(self._sketches.blocks), len(self.table.blocks)):
            block = self.table.blocks[number]
            if isinstance(self.shape, RowShape):  # Before any offset, which differs between files.
                block = np.asarray(self.source.inputs)[self._indices[number]]
            self._sketches.append(copies.sketch(block) if len(block) else np.zeros((0, copies.SKETCH_WIDTH), "f4"))
        return self._sketches.take(positions)

    def add_given_views(self, stream: Stream, settings: AugmentSettings) -> IndexedStream:
        """Return a stream of positions among the user's rows, with the views that their files hold."""
        source, table = self.source, Table()
        assert isinstance(self.shape, RowShape) and source.rows is not None
        offset, file_rows, index_by_position = self.shape.offset, source.rows, np.concatenate(self._indices)
        files = np.asarray(source.tasks) if len(source.views) > 1 else np.zeros_like(file_rows)

        def read_views(task: Task) -> Views:
            indices = index_by_position[task.inputs]
            positions = np.zeros((len(indices), settings.views_per_image), np.int64)
            for file in np.unique(files[indices]):
                in_file = files[indices] == file
                rows = self.table.take(task.inputs[in_file])
                views = source.views[file].read(file_rows[indices[in_file]], rows, settings, offset)
                positions[in_file] = table.append(np.concatenate(views)).reshape(len(rows), -1)
            return Views(np.arange(len(indices)), positions)

        return IndexedStream(stream.with_views(read_views), self.table, views=table)

    def digest_stored(self, index: int) -> bytes:
        """Return a digest of an image as it is stored, whatever shape it is read in. It is not decoded."""
        if index not in self._source_digests:
            self._source_digests[index] = _digest_entry(self.source.inputs[index])
        return self._source_digests[index]

    def digest_source(self, indices: Iterable[int], groups: np.ndarray) -> str:
        """Return one digest of these images as they are stored, with their splits and their `groups`."""
        source, digest = self.source, hashlib.sha256()
        for index in indices:
            digest.update(self.digest_stored(index))
            digest.update(f"{groups[index]} {bool(source.is_test[index])}".encode())
        return digest.hexdigest()[:16]

    def _decode(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the readable images' inputs, and a mask of which those are."""
        source, shape = self.source, self.shape
        if isinstance(source.inputs, list):
            assert isinstance(shape, Shape)
            return decode_to_disk([source.inputs[index] for index in indices], shape, self.cache, self.skip_damaged)
        inputs = source.inputs[indices]
        if isinstance(shape, RowShape) and shape.offset:
            inputs = embeddings.normalise(inputs, shape.offset)
        if isinstance(shape, Shape) and shape.dimensions != source.shape.dimensions:
            inputs = np.stack([to_square(Image.fromarray(x.transpose(1, 2, 0).squeeze()), shape) for x in inputs])
        return inputs, np.ones(len(indices), bool)


def _digest_entry(entry: Path | np.ndarray) -> bytes:
    if isinstance(entry, np.ndarray):
        return digest_image(entry)
    with suppress(OSError, BadZipFile), archives.open_file(entry) as file:
        return hashlib.sha256(file.read()).digest()
    return b"unreadable"  # It is reported if a stream takes it.


def _keep_valid_rows(source: RawDataset, width: int, settings: DataSettings) -> RawDataset:
    """Return the source without its damaged rows, and with the others at unit length."""
    is_valid = embeddings.are_valid(source.inputs, width)
    invalid = source.select(~is_valid)
    files = list(map(str, settings.paths)) or [settings.name]
    tasks = invalid.tasks if len(files) > 1 else 0 * invalid.labels
    damaged = [f"{row} of {files[task]}" for row, task in zip(np.asarray(invalid.rows), np.asarray(tasks), strict=True)]
    embeddings.report_damaged(damaged, skip=settings.skip_damaged, how_to_skip="data.skip_damaged=true")
    valid = source.select(is_valid)
    return replace(valid, inputs=embeddings.normalise(np.asarray(valid.inputs)))
