"""The ledger of the images that have helped to make a choice. Whatever then judges that choice leaves them out.

A search enters every image that its trials and reruns score, apart from the reserved ones. Work that builds on the
search inherits its ledger. An image is recognised by its content, so it may have moved or been copied.
"""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.data.copies import find_copies, measure_spacing
from fbcc.data.reader import DatasetReader
from fbcc.data.settings import DataSettings
from fbcc.data.stream import Sample, Stream
from fbcc.runs.streams import Streams

FILE = "ledger.npz"
DEFAULT_RESERVE = 0.5
"""The share of the scored images that a search reserves, unless `data.reserve` says otherwise."""
Subset = Literal["scored", "reserved"]


class Images(NamedTuple):
    """Some distinct images of one data set."""

    digests: np.ndarray
    sketches: np.ndarray
    spacing: np.ndarray
    """The typical distance between two neighbouring sketches in that data set."""

    @classmethod
    def collect(cls, settings: Iterable[DataSettings], subsets: Sequence[Subset], streams: Streams) -> "Images":
        """Return the images in these subsets of any of the streams."""
        found, spacing = [], None
        for data in {data.model_dump_json(): data for data in settings}.values():
            stream, reader = streams.cut(data)
            found += [_identify(sample, reader) for sample in _list_samples(stream, subsets)]
            if spacing is None:
                spacing = measure_spacing(reader.sketch(np.concatenate([task.inputs for task in stream.tasks])))
        digests, sketches = map(np.concatenate, zip(*found, strict=True))
        return cls(digests, sketches, np.array(spacing)).deduplicate()

    def deduplicate(self) -> "Images":
        digests, first = np.unique(self.digests, return_index=True)
        return Images(digests, self.sketches[first], self.spacing)


@dataclass(frozen=True, eq=False)
class Ledger:
    entries: tuple[Images, ...] = ()

    @classmethod
    def read(cls, file: Path) -> "Ledger":
        with storage.errors_as_bad_input(file, "read"):
            arrays = list(np.load(io.BytesIO(file.read_bytes()), allow_pickle=False).values())
        width = len(Images._fields)
        return cls(tuple(Images(*arrays[start : start + width]) for start in range(0, len(arrays), width)))

    def write(self, file: Path) -> None:
        content = io.BytesIO()
        np.savez(content, *(array for images in self.entries for array in images))
        storage.write(file, content.getvalue())

    def __or__(self, other: "Ledger") -> "Ledger":
        """Join two ledgers. Entries with the same spacing are of the same data, and become one."""
        joined: dict[float, Images] = {}
        for images in (*self.entries, *other.entries):
            known = joined.get(float(images.spacing), images)
            digests, sketches = (np.concatenate(pair) for pair in zip(known[:2], images[:2], strict=True))
            joined[float(images.spacing)] = Images(digests, sketches, images.spacing).deduplicate()
        return Ledger(tuple(joined.values()))

    def holds(self, digests: np.ndarray, sketches: np.ndarray | None = None) -> np.ndarray:
        """Return a mask of the images that are in the ledger. With their `sketches`, copies of such images count."""
        is_held = np.zeros(len(digests), bool)
        for images in self.entries:
            is_held |= np.isin(digests, images.digests)
            if sketches is not None:
                is_held |= find_copies(sketches, images.sketches, float(images.spacing))
        return is_held

    def remove_from(self, sample: Sample, reader: DatasetReader) -> Sample:
        """Return a sample of positions without the ledger's images and their copies."""
        return sample.select(~self.holds(*_identify(sample, reader))) if self.entries else sample


@dataclass(frozen=True)
class LedgerScreen:
    """A screen for `Streams`. It takes one ledger's images out of each subset."""

    scored: Ledger
    reserved: Ledger

    def __call__(self, stream: Stream, reader: DatasetReader) -> Stream:
        tasks = []
        for number, task in stream.numbered.items():
            scored = self.scored.remove_from(task.scored, reader)
            reserved = task.reserved and self.reserved.remove_from(task.reserved, reader)
            if not all(len(sample.inputs) for sample in (scored, reserved) if sample):
                raise BadInput(
                    f"every image that could judge task {number} has helped a search to choose. "
                    "Give other images, or keep that search's data.seed and data.holdout"
                )
            tasks.append(replace(task, scored=scored, reserved=reserved))
        return replace(stream, tasks=tasks)


class LedgerKeeper:
    """A search's own ledger. It is written before each run that would add to it."""

    def __init__(self, folder: Path, inherited: Ledger, streams: Streams):
        self.file, self.streams = folder / FILE, streams
        self.ledger = (Ledger.read(self.file) if self.file.exists() else Ledger()) | inherited
        self._entered: list[DataSettings] = []

    def enter(self, data: DataSettings) -> None:
        if data not in self._entered:
            self._entered.append(data)
            self.ledger |= Ledger((Images.collect([self._entered[0], data], ["scored"], self.streams),))
            self.ledger.write(self.file)


class Evidence(NamedTuple):
    """What a verdict rests on."""

    images: int
    """The number of distinct images that were scored for it."""
    spent: int
    """How many of those had helped to make the choice that it judges."""

    @classmethod
    def measure(cls, ledger: Ledger, settings: Iterable[DataSettings], subset: Subset, streams: Streams) -> "Evidence":
        judging = Images.collect(settings, [subset], streams)
        return cls(len(judging.digests), int(ledger.holds(judging.digests).sum()))

    def describe(self, chosen: str) -> str:
        if not self.spent:
            return f"The verdict rests on {self.images:,} images, none of which helped to choose {chosen}."
        return (
            f"The verdict rests on {self.images:,} images, and {self.spent:,} of them helped to choose {chosen}, "
            "which flatters the result. Work from before release 0.4 keeps its images, so start it under a new name."
        )


def _list_samples(stream: Stream, subsets: Sequence[Subset]) -> list[Sample]:
    return [sample for task in stream.tasks for subset in subsets if (sample := getattr(task, subset))]


def _identify(sample: Sample, reader: DatasetReader) -> tuple[np.ndarray, np.ndarray]:
    """Return the digests and the sketches of a sample of positions."""
    assert sample.ids
    digests = b"".join(reader.digest_stored(index)[:8] for index in sample.ids.indices.tolist())
    return np.frombuffer(digests, "<u8"), reader.sketch(sample.inputs)
