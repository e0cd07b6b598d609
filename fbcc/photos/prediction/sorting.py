"""Sorting a user's files, as links or copies, into one folder for each cluster.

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
from functools import partial
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.migrations.sorted_folders import infer_manifest

log = logging.getLogger(__name__)

UNFAMILIAR = "unfamiliar"
MANIFEST = ".fbcc-sorted.json"
MAX_NAME_BYTES = 200  # Most file systems allow 255, and a number may be added.

Originals = dict[Path, Path]
"""The user's file that each link or copy in the sorted folder stands for."""
Assignments = Sequence[tuple[Path, str]]
"""The files to sort, each with the name of its folder."""


def require_outside_sources(target: Path, sources: Sequence[Path]) -> None:
    """Refuse a target that is not a writable local folder outside all the sources."""
    if not storage.is_local(target):
        raise BadInput("--sort-into needs a folder on this machine")
    storage.require_writable(target / UNFAMILIAR / "a file")
    for source in sources:
        if target.resolve().is_relative_to(source.resolve()):
            raise BadInput(f"{target} is within {source}, so its files would be read twice next time. Sort elsewhere")


def make_folder_names(labels: Mapping[int, str]) -> dict[int, str]:
    """Return a folder name for each cluster, which is valid and unique on Linux, macOS and Windows."""
    names = {}
    taken = {UNFAMILIAR}
    for number, label in labels.items():
        safe_label = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", label).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        name = safe_label.strip(". ") or f"cluster {number}"
        while name.casefold() in taken or re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", name.casefold()):
            name += f" ({number})"
        names[number] = name
        taken.add(name.casefold())
    return names


def sort_into(target: Path, files: Assignments, *, copy: bool) -> None:
    """Link or copy each file into the folder that is named with it, replacing any earlier sort."""
    target = target.resolve()
    for folder in {target / name for _, name in files}:
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            raise BadInput(f"{folder} is in the way: it is not an ordinary folder. Move it, or sort elsewhere")
        storage.delete_stale_partials(folder)
    with storage.lock((target / MANIFEST).with_suffix(".lock")):
        previous = _find_previous_sort(target, files, copy=copy)
        planned = _plan_destinations(target, files, free=previous)
        for destination, original in previous.items():
            if planned.get(destination) != original or destination.is_symlink() == copy:
                destination.unlink()
                with suppress(OSError):  # The folder still holds something.
                    destination.parent.rmdir()
        _write_manifest(target, planned, copy=copy)  # First, so that it lists whatever a kill leaves.
        for destination, original in planned.items():
            if not os.path.lexists(destination):
                _link_or_copy(original, destination, copy=copy)


def _find_previous_sort(target: Path, files: Assignments, *, copy: bool) -> Originals:
    """Return the links and copies that fbcc made, and whose removal loses nothing."""
    files_by_size = defaultdict(list)
    for file, _ in files:
        files_by_size[file.stat().st_size].append(file.resolve())

    def find_original(destination: Path, *recorded: Path) -> Path | None:
        """Return what `destination` stands for. The user may have moved the originals, so today's files count too."""
        same_size = files_by_size[destination.stat().st_size] if destination.is_file() else []
        return next((file for file in [*recorded, *same_size] if _is_link_or_copy(destination, file)), None)

    inputs = {file.parent.resolve() / file.name for file, _ in files}
    if not (target / MANIFEST).exists():
        return infer_manifest(target, inputs, find_original, partial(_plan_destinations, target, files), copy=copy)

    manifest = _read_manifest(target)
    if sorted_inputs := inputs & manifest.keys():
        raise BadInput(
            f"{min(sorted_inputs)} belongs to the sort that this one would replace. Sort into another folder"
        )
    originals = {path: find_original(path, original) for path, original in manifest.items() if os.path.lexists(path)}
    if kept := [path for path, original in originals.items() if not original]:
        count = format_count(len(kept), "sorted file")
        log.warning("Kept %s, changed or without an original: %s", count, abbreviate_list(sorted(kept)))
    return {path: original for path, original in originals.items() if original}


def _is_link_or_copy(destination: Path, original: Path) -> bool:
    """Return whether `destination` is a link to `original`, or a separate copy of it."""
    if destination.is_symlink():
        return destination.readlink() == original
    if not (destination.is_file() and original.is_file()) or destination.samefile(original):
        return False
    return filecmp.cmp(destination, original, shallow=False)


def _plan_destinations(target: Path, files: Assignments, free: Collection[Path]) -> Originals:
    """Choose each file's destination. The paths in `free` count as empty."""
    # Cameras reuse names. Each search for a free one goes on from the last, so that the time stays linear.
    numbers: dict[Path, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    destinations: Originals = {}
    for file, name in files:
        first = target / name / file.name
        for number in numbers[first]:
            destination = first if number == 1 else first.with_stem(f"{file.stem[:MAX_NAME_BYTES]}-{number}")
            if destination not in destinations and (destination in free or not os.path.lexists(destination)):
                destinations[destination] = file.resolve()
                break
    return destinations


def _link_or_copy(original: Path, destination: Path, *, copy: bool) -> None:
    destination.parent.mkdir(exist_ok=True)
    if not copy:
        destination.symlink_to(original)
        return
    with original.open("rb") as content, storage.open_atomic(destination) as file:
        shutil.copyfileobj(content, file)
    shutil.copystat(original, destination)


def _write_manifest(target: Path, originals: Originals, *, copy: bool) -> None:
    # A folder of copies may be passed on, so there the originals' paths are relative.
    files = [
        [destination.parent.name, destination.name, os.path.relpath(original, target) if copy else str(original)]
        for destination, original in originals.items()
    ]
    storage.write_record(target / MANIFEST, {"files": files})


def _read_manifest(target: Path) -> Originals:
    files = storage.read_record(target / MANIFEST, advice="Sort into another folder")["files"]
    originals = {target / folder / name: Path(os.path.normpath(target / path)) for folder, name, path in files}
    return {path: original for path, original in originals.items() if path.parent.resolve().parent == target}
