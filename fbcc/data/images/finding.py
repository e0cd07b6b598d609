"""Finding the images that a user names: by a file, a folder, a zip archive, a list of paths or a pattern."""

import glob
import logging
import mimetypes
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many, some_of
from fbcc.data.images import archives, s3
from fbcc.data.images.decoding import NAMED, identified
from fbcc.storage.spreadsheets import read_text

log = logging.getLogger(__name__)

SUFFIXES = {
    suffix: kind
    for kind, suffixes in {
        "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
        "PNG": ".png",
        "HEIF": ".heic .heif .hif",
        "AVIF": ".avif",
        "WEBP": ".webp",
        "GIF": ".gif",
        "BMP": ".bmp",
        "TIFF": ".tif .tiff",
        "PPM": ".pbm .pgm .ppm .pnm",
    }.items()
    for suffix in suffixes.split()
}
UNREAD = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"}
UNREAD |= {".dcm", ".exr", ".jp2", ".jxl", ".psd", ".svg", ".tga"}
"""Images of other kinds. Many raw files are TIFFs whose first page is only a preview."""
SYSTEM_FOLDERS = {"__macosx", "@eadir", "#recycle", "$recycle.bin", "recycler", "@recycle", "#snapshot"}
SYSTEM_FOLDERS |= {"@recently-snapshot", "system volume information", "lost+found"}
LISTS = (".txt", ".lst")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS


def find_images(*sources: Path) -> list[Path]:
    """In a fixed order. Says what it found, and what it passed over."""
    (first, *others), where = sources, some_of(sources)
    if not others and first.suffix.lower() in LISTS and first.is_file():
        return _listed_in(first)
    if not others and not first.is_dir() and not archives.is_zip(first) and (first.exists() or archives.is_file(first)):
        return [first]

    hidden: list[Path] = []
    kinds = {path: _kind(path) for source in sources for match in _matches(source) for path in _files(match, hidden)}
    found = [path for path, kind in kinds.items() if kind]
    ignored = [path for path, kind in kinds.items() if not kind]
    if broken := [path for path in ignored if path.is_symlink() and not path.exists()]:
        log.warning("Left out %s to something that is missing: %s", so_many(len(broken), "link"), some_of(broken))
    if unread := [path for path in ignored if _looks_like_an_image(path)]:
        log.warning("Left out %s in a format that is not read: %s", so_many(len(unread), "image"), some_of(unread))

    passed_over = ""
    if ignored:
        passed_over += f"; ignored {_tally(path.suffix.lower() or 'without an extension' for path in ignored)}"
    if hidden:
        passed_over += f"; passed over the hidden or system entries {some_of(list(dict.fromkeys(hidden)))}"
    if not found:
        raise BadInput(f"{where} holds no {NAMED} image{passed_over}")
    log.info(
        "Found %s images in %s: %s%s", f"{len(found):,}", where, _tally(kinds[path] for path in found), passed_over
    )
    return found


def named_in(file: Path, text: str) -> Path:
    """A path that a list or a table gives. A relative one starts beside that file, or else in the working directory."""
    spellings = [s3.path(each) for each in (text, text.strip().strip('"').replace("\\", "/"))]
    places = [start / each for start in (file.parent, Path()) for each in spellings]
    with suppress(OSError, ValueError):  # Text that is too long for a path, or holds a NUL.
        return next(filter(archives.is_file, places), spellings[0])
    raise BadInput(f"{file} holds {text[:80]!r}, which is not a path")


def _listed_in(file: Path) -> list[Path]:
    if not (paths := [named_in(file, line) for line in read_text(file).splitlines() if line.strip()]):
        raise BadInput(f"{file} lists no image")
    log.info("Found %s paths in %s", f"{len(paths):,}", file)
    return paths


def _matches(source: Path) -> list[Path]:
    if isinstance(source, s3.S3Path) or os.path.lexists(source) or archives.is_file(source):
        return [source]
    if not (matches := sorted(glob.glob(str(source), recursive=True))):  # noqa: PTH207 - Path.glob refuses absolute ones.
        raise BadInput(
            f"nothing matches {source}" if glob.escape(str(source)) != str(source) else f"{source} does not exist"
        )
    return [Path(each) for each in matches if not SYSTEM_FOLDERS & set(each.lower().split("/"))]


def _files(root: Path, hidden: list[Path]) -> Iterable[Path]:
    """Adds to `hidden` the folders and images that it passes over."""
    if isinstance(root, s3.S3Path):
        return _shown_members(root, s3.objects(root), hidden)
    if archives.is_zip(root):
        return _shown_members(root, archives.members(root), hidden)
    return _walk(root, hidden) if root.is_dir() else [root]


def _shown_members(root: Path, members: Iterable[Path], hidden: list[Path]) -> Iterator[Path]:
    """From a flat listing, in the order of a walk."""
    for path in sorted(members, key=lambda path: (path.parent.parts, path.name)):
        folders = (root / each for each in path.relative_to(root).parents[-2::-1])
        if all(_is_shown(folder, True, hidden) for folder in folders) and _is_shown(path, False, hidden):
            yield path


def _walk(root: Path, hidden: list[Path]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}")

    visited = set()
    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (folder := Path(name)).resolve() in visited:  # A link back to a folder already read.
            folders.clear()
            continue
        visited.add(folder.resolve())
        folders[:] = sorted(name for name in folders if _is_shown(folder / name, True, hidden))
        yield from (folder / name for name in sorted(files) if _is_shown(folder / name, False, hidden))


def _is_shown(path: Path, is_folder: bool, hidden: list[Path]) -> bool:
    is_image = path.suffix.lower() in SUFFIXES and not path.name.startswith("._")  # Those are macOS's notes.
    if is_hidden(path.name) and (is_folder or is_image):
        hidden.append(path)
    return not is_hidden(path.name)


def _kind(path: Path) -> str:
    """By its extension, so that a damaged image is still noticed. Pillow judges a file whose extension says nothing."""
    if path.suffix.lower() in SUFFIXES:
        return SUFFIXES[path.suffix.lower()]
    if path.suffix.lower() not in UNREAD and not mimetypes.guess_type(f"file{path.suffix}")[0]:
        with suppress(Exception), archives.opened(path) as file:
            return str(image.format) if (image := identified(file)) else ""
    return ""


def _looks_like_an_image(path: Path) -> bool:
    return path.suffix.lower() in UNREAD or str(mimetypes.guess_type(f"file{path.suffix}")[0]).startswith("image/")


def _tally(kinds: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in Counter(kinds).most_common())
