"""Links to, or copies of, a user's files in one folder for each cluster. Nothing that exists is ever changed."""

import filecmp
import itertools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.storage.claims import sweep
from fbcc.storage.files import is_local, replacing, require_writable

UNFAMILIAR = "unfamiliar"
LONGEST_BYTES = 200  # Most file systems allow 255, and a number may be added.


def require_apart(target: Path, sources: Sequence[Path]) -> None:
    """Refuse a target that is not a writable local folder outside all the sources."""
    if not is_local(target):
        raise BadInput("--sort-into needs a folder on this machine")
    require_writable(target / UNFAMILIAR / "a file")
    for source in sources:
        if target.resolve().is_relative_to(source.resolve()):
            raise BadInput(f"{target} is within {source}, so its files would be read twice next time. Sort elsewhere")


def require_no_links(target: Path) -> None:
    """Refuse to put copies among links. A link would pass for a copy, and the user might delete its original."""
    if link := next((path for path in target.glob("*/*") if path.is_symlink()), None):
        raise BadInput(f"{target} already holds links, such as {link}. Sort the copies into another folder")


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


def sort_into(target: Path, files: Sequence[tuple[Path, str]], copy: bool) -> None:
    """Link or copy each file into the folder that is named with it. Doing it again adds nothing."""
    for folder in {target / name for _, name in files}:
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            raise BadInput(f"{folder} is in the way: it is not an ordinary folder. Move it, or sort elsewhere")
        sweep(folder)
    # Cameras reuse names. Each search for a free one goes on from the last, so that the time stays linear.
    numbers: dict[Path, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    for file, name in files:
        (target / name).mkdir(parents=True, exist_ok=True)
        first = target / name / file.name
        for number in numbers[first]:
            place = first if number == 1 else first.with_stem(f"{file.stem[:LONGEST_BYTES]}-{number}")
            if not os.path.lexists(place):
                if copy:
                    _copy(file, place)
                else:
                    place.symlink_to(file.resolve())
                break
            if place.is_file() and (place.samefile(file) or filecmp.cmp(place, file, shallow=False)):
                break


def _copy(file: Path, place: Path) -> None:
    with file.open("rb") as content, replacing(place) as target:
        shutil.copyfileobj(content, target)
    shutil.copystat(file, place)
