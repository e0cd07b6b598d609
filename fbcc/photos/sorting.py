"""Links to, or copies of, a user's files in one folder for each cluster.

A hidden manifest lists what the last sort put there, so that the next one can take that back and touch nothing else.
"""

import filecmp
import itertools
import logging
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many, some_of

log = logging.getLogger(__name__)

UNFAMILIAR = "unfamiliar"
MANIFEST = ".fbcc-sorted.json"
LONGEST_BYTES = 200  # Most file systems allow 255, and a number may be added.

Originals = dict[Path, Path]
"""For each link or copy in the sorted folder, the user's file that it stands for."""


def require_apart(target: Path, sources: Sequence[Path]) -> None:
    """Refuse a target that is not a writable local folder outside all the sources."""
    if not storage.is_local(target):
        raise BadInput("--sort-into needs a folder on this machine")
    storage.require_writable(target / UNFAMILIAR / "a file")
    for source in sources:
        if target.resolve().is_relative_to(source.resolve()):
            raise BadInput(f"{target} is within {source}, so its files would be read twice next time. Sort elsewhere")


def folder_names(labels: Mapping[int, str]) -> dict[int, str]:
    """For each cluster, one name that is valid on Linux, macOS and Windows, and differs from the others on all."""
    names = {}
    taken = {UNFAMILIAR}
    for number, label in labels.items():
        plain = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", label).encode()[:LONGEST_BYTES].decode(errors="ignore")
        name = plain.strip(". ") or f"cluster {number}"
        while name.casefold() in taken or re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", name.casefold()):
            name += f" ({number})"
        names[number] = name
        taken.add(name.casefold())
    return names


def sort_into(target: Path, files: Sequence[tuple[Path, str]], *, copy: bool) -> None:
    """Link or copy each file into the folder that is named with it, in place of any earlier sort."""
    target = target.resolve()
    for folder in {target / name for _, name in files}:
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            raise BadInput(f"{folder} is in the way: it is not an ordinary folder. Move it, or sort elsewhere")
        storage.sweep(folder)
    with storage.lock((target / MANIFEST).with_suffix(".lock")):
        earlier = _earlier_sort(target, files, copy=copy)
        wanted = _places(target, files, free=earlier)
        for place, original in earlier.items():
            if wanted.get(place) != original or place.is_symlink() == copy:
                _take_back(place)
        _write_manifest(target, wanted, copy=copy)  # First, so that whatever a kill leaves is known to be ours.
        for place, original in wanted.items():
            if not os.path.lexists(place):
                _put(original, place, copy=copy)


def _earlier_sort(target: Path, files: Sequence[tuple[Path, str]], *, copy: bool) -> Originals:
    """The links and copies that fbcc made, and whose removal loses nothing."""
    by_size = defaultdict(list)
    for file, _ in files:
        by_size[file.stat().st_size].append(file.resolve())

    def original_of(place: Path, *listed: Path) -> Path | None:
        """The user may have moved the originals since, so today's files count too."""
        same_size = by_size[place.stat().st_size] if place.is_file() else []
        return next((file for file in [*listed, *same_size] if _stands_for(place, file)), None)

    inputs = {file.parent.resolve() / file.name for file, _ in files}
    if not (target / MANIFEST).exists():  # Only what this very sort would make can pass for an earlier release's.
        unlisted = {place: same for place in set(target.glob("*/*")) - inputs if (same := original_of(place))}
        expected = _places(target, files, free=unlisted)
        if misplaced := [place for place in unlisted if place not in expected or place.is_symlink() == copy]:
            raise BadInput(
                f"{min(misplaced)} is one of these images, and fbcc has no record of putting it there. "
                "It would end up in two places, so sort into another folder"
            )
        return unlisted

    listed = _read_manifest(target)
    if own := inputs & listed.keys():
        raise BadInput(f"{min(own)} belongs to the sort that this one would replace. Sort into another folder")
    originals = {place: original_of(place, original) for place, original in listed.items() if os.path.lexists(place)}
    if kept := [place for place, original in originals.items() if not original]:
        log.warning(
            "Kept %s, changed or without an original: %s", so_many(len(kept), "sorted file"), some_of(sorted(kept))
        )
    return {place: original for place, original in originals.items() if original}


def _stands_for(place: Path, original: Path) -> bool:
    """Whether `place` is a link to `original`, or a separate copy of it."""
    if place.is_symlink():
        return place.readlink() == original
    if not (place.is_file() and original.is_file()) or place.samefile(original):
        return False
    return filecmp.cmp(place, original, shallow=False)


def _places(target: Path, files: Sequence[tuple[Path, str]], free: Collection[Path]) -> Originals:
    """Each file's place. Those in `free` count as empty."""
    # Cameras reuse names. Each search for a free one goes on from the last, so that the time stays linear.
    numbers: dict[Path, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    places: Originals = {}
    for file, name in files:
        first = target / name / file.name
        for number in numbers[first]:
            place = first if number == 1 else first.with_stem(f"{file.stem[:LONGEST_BYTES]}-{number}")
            if place not in places and (place in free or not os.path.lexists(place)):
                places[place] = file.resolve()
                break
    return places


def _put(original: Path, place: Path, *, copy: bool) -> None:
    place.parent.mkdir(exist_ok=True)
    if not copy:
        place.symlink_to(original)
        return
    with original.open("rb") as content, storage.replacing(place) as file:
        shutil.copyfileobj(content, file)
    shutil.copystat(original, place)


def _take_back(place: Path) -> None:
    place.unlink()
    with suppress(OSError):  # It still holds something.
        place.parent.rmdir()


def _write_manifest(target: Path, originals: Originals, *, copy: bool) -> None:
    """A folder of copies may be passed on, so there the originals' paths are relative."""
    files = [
        [place.parent.name, place.name, os.path.relpath(original, target) if copy else str(original)]
        for place, original in originals.items()
    ]
    storage.write_record(target / MANIFEST, {"files": files})


def _read_manifest(target: Path) -> Originals:
    files = storage.read_record(target / MANIFEST, way_out="Sort into another folder")["files"]
    originals = {target / folder / name: Path(os.path.normpath(target / path)) for folder, name, path in files}
    return {place: original for place, original in originals.items() if place.parent.resolve().parent == target}
