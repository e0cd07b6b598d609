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
from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.data.images import archives, s3
from fbcc.data.images.decoding import FORMAT_NAMES, identify_image
from fbcc.storage.spreadsheets import read_text

log = logging.getLogger(__name__)

FORMAT_BY_SUFFIX = {
    suffix: image_format
    for image_format, suffixes in {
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
RAW_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"}
UNSUPPORTED_SUFFIXES = RAW_SUFFIXES | {".dcm", ".exr", ".jp2", ".jxl", ".psd", ".svg", ".tga"}
"""The image formats that are not read. Many raw files are TIFFs whose first page is only a preview."""
SYSTEM_FOLDERS = {"__macosx", "@eadir", "#recycle", "$recycle.bin", "recycler", "@recycle", "#snapshot"}
SYSTEM_FOLDERS |= {"@recently-snapshot", "system volume information", "lost+found"}
LIST_SUFFIXES = (".txt", ".lst")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS


def is_pattern(path: Path) -> bool:
    return glob.escape(str(path)) != str(path)


def find_images(*sources: Path) -> list[Path]:
    """Return the images in `sources`, in a fixed order. Log what was found, and what was left out."""
    if len(sources) == 1:
        source = sources[0]
        if source.suffix.lower() in LIST_SUFFIXES and source.is_file():
            return _read_path_list(source)
        if not source.is_dir() and not archives.is_zip(source) and (source.exists() or archives.is_file(source)):
            return [source]

    hidden: list[Path] = []
    files = (path for source in sources for match in _expand_pattern(source) for path in _list_files(match, hidden))
    formats = {path: _detect_format(path) for path in files}
    images = [path for path, image_format in formats.items() if image_format]
    ignored = [path for path, image_format in formats.items() if not image_format]
    if broken := [path for path in ignored if path.is_symlink() and not path.exists()]:
        log.warning(
            "Left out %s to something that is missing: %s", format_count(len(broken), "link"), abbreviate_list(broken)
        )
    if unread := [path for path in ignored if _has_image_suffix(path)]:
        log.warning(
            "Left out %s in a format that is not read: %s", format_count(len(unread), "image"), abbreviate_list(unread)
        )

    left_out = ""
    if ignored:
        left_out += f"; ignored {_format_counts(path.suffix.lower() or 'without an extension' for path in ignored)}"
    if hidden:
        left_out += f"; passed over the hidden or system entries {abbreviate_list(list(dict.fromkeys(hidden)))}"
    if not images:
        raise BadInput(f"{abbreviate_list(sources)} holds no {FORMAT_NAMES} image{left_out}")
    counts = _format_counts(formats[path] for path in images)
    log.info("Found %s images in %s: %s%s", f"{len(images):,}", abbreviate_list(sources), counts, left_out)
    return images


def resolve_listed_path(file: Path, text: str) -> Path:
    """Resolve a path that a list or table gives. A relative one starts beside `file`, or in the working directory."""
    cleaned = text.strip().strip('"').replace("\\", "/")
    spellings = [s3.parse_path(text), s3.parse_path(cleaned)]
    candidates = [start / spelling for start in (file.parent, Path()) for spelling in spellings]
    with suppress(OSError, ValueError):  # Text that is too long for a path, or holds a NUL.
        return next(filter(archives.is_file, candidates), spellings[0])
    raise BadInput(f"{file} holds {text[:80]!r}, which is not a path")


def _read_path_list(file: Path) -> list[Path]:
    paths = [resolve_listed_path(file, line) for line in read_text(file).splitlines() if line.strip()]
    if not paths:
        raise BadInput(f"{file} lists no image")
    log.info("Found %s paths in %s", f"{len(paths):,}", file)
    return paths


def _expand_pattern(source: Path) -> list[Path]:
    if isinstance(source, s3.S3Path) or os.path.lexists(source) or archives.is_file(source):
        return [source]
    matches = sorted(glob.glob(str(source), recursive=True))  # noqa: PTH207 - Path.glob refuses absolute patterns.
    if not matches:
        raise BadInput(f"nothing matches {source}" if is_pattern(source) else f"{source} does not exist")
    return [Path(match) for match in matches if not SYSTEM_FOLDERS & set(match.lower().split("/"))]


def _list_files(root: Path, hidden: list[Path]) -> Iterable[Path]:
    """Return the visible files under `root`, and append the hidden folders and images to `hidden`."""
    if isinstance(root, s3.S3Path):
        return _walk_listing(root, s3.list_objects(root), hidden)
    if archives.is_zip(root):
        return _walk_listing(root, archives.list_members(root), hidden)
    return _walk_folder(root, hidden) if root.is_dir() else [root]


def _walk_listing(root: Path, members: Iterable[Path], hidden: list[Path]) -> Iterator[Path]:
    """Yield the visible files of a flat listing, in the order of `_walk_folder`."""
    for path in sorted(members, key=lambda path: (path.parent.parts, path.name)):
        folders = (root / parent for parent in path.relative_to(root).parents[-2::-1])
        in_visible_folder = all(_check_visible(folder, hidden, is_folder=True) for folder in folders)
        if in_visible_folder and _check_visible(path, hidden):
            yield path


def _walk_folder(root: Path, hidden: list[Path]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}")

    visited = set()
    for folder_name, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(folder_name)
        if folder.resolve() in visited:  # A link back to a folder already read.
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        subfolders[:] = sorted(name for name in subfolders if _check_visible(folder / name, hidden, is_folder=True))
        yield from (folder / name for name in sorted(files) if _check_visible(folder / name, hidden))


def _check_visible(path: Path, hidden: list[Path], *, is_folder: bool = False) -> bool:
    """Return whether `path` is visible. A hidden folder or image is appended to `hidden`."""
    is_image = path.suffix.lower() in FORMAT_BY_SUFFIX and not path.name.startswith("._")  # Those are macOS's notes.
    if is_hidden(path.name) and (is_folder or is_image):
        hidden.append(path)
    return not is_hidden(path.name)


def _detect_format(path: Path) -> str | None:
    """Return a file's image format, or None if it is not an image that can be read.

    The extension decides, so that a damaged image is still noticed. Pillow judges a file whose extension says nothing.
    """
    suffix = path.suffix.lower()
    if suffix in FORMAT_BY_SUFFIX:
        return FORMAT_BY_SUFFIX[suffix]
    if suffix not in UNSUPPORTED_SUFFIXES and not _guess_mime_type(path):
        with suppress(Exception), archives.open_file(path) as file:
            image = identify_image(file)
            return image.format if image else None
    return None


def _has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in UNSUPPORTED_SUFFIXES or _guess_mime_type(path).startswith("image/")


def _guess_mime_type(path: Path) -> str:
    return mimetypes.guess_type(f"file{path.suffix}")[0] or ""


def _format_counts(names: Iterable[str | None]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())
