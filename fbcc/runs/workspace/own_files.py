"""The files that fbcc makes in the folder of a run, search or study. Anything else there is the user's."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fbcc import storage

HIDDEN = r"\.lock|\.pending|\.[0-9a-f]{32}\.partial"
RECORDS = r"(identity|code|plan|progress|result|mlflow|removing)\.json"
TENSORS = r"(weights|backbone|undo)-[0-9a-f]{12}\.safetensors"
RUN = (
    rf"{RECORDS}|shared\.json|config\.yaml|predictions\.json\.gz|traceback\.txt|inspection\.html"
    rf"|checkpoints/(history\.json|task-\d+-(finished|epoch-\d+)\.safetensors)|model/(model\.json|{TENSORS})"
)
PLOTS = r"(pareto|history|importances|seeds|tasks|tuning|curve-[^/]+)\.(svg|pdf)"
EXPERIMENT = rf"{RECORDS}|looks\.json|{TENSORS}|{PLOTS}|report\.(html|md|tex)|earlier-report\.html"
BY_KIND = {
    "run": RUN,
    "search": (
        rf"{EXPERIMENT}|best\.yaml|budget\.json|ledger\.npz|trials\.csv|trials/trial-\d+\.json"
        rf"|runs/(trial|untrained)-[^/]+/({RUN})"
    ),
    "study": (
        rf"{EXPERIMENT}|(report|runs)\.csv|simplest\.yaml"
        rf"|[^/]*_[0-9a-f]{{6}}/((variant|mlflow)\.json|seed-[^/]+/({RUN}))"
    ),
}
FOLDERS = r"\.|inputs(/.+)?|trials|runs|[^/]*_[0-9a-f]{6}|.+/(trial|untrained|seed)-[^/]+|(.+/)?(checkpoints|model)"


def sort_files(folder: Path, kind: str) -> tuple[list[Path], list[Path]]:
    """Return the files that fbcc made in `folder`, and the others. A link is never followed, and is the user's."""
    pattern = re.compile(rf"{BY_KIND[kind]}|inputs/.+|(.+/)?({HIDDEN})")
    own, others = list[Path](), list[Path]()
    for file in sorted(_list_files(folder), key=str):
        is_own = pattern.fullmatch(str(file).removeprefix(f"{folder}/")) and not file.is_symlink()
        (own if is_own else others).append(file)
    return own, others


def delete_empty_folders(root: Path) -> None:
    """Delete those of fbcc's folders that hold nothing. S3 has no folders."""
    for folder, _, _ in os.walk(root, topdown=False) if storage.is_local(root) else ():
        if re.fullmatch(FOLDERS, os.path.relpath(folder, root)):
            with suppress(OSError):  # It holds a file of the user's.
                Path(folder).rmdir()


def _list_files(folder: Path) -> Iterator[Path]:
    if not storage.is_local(folder):
        yield from (file for file in folder.rglob("*") if file.is_file())
        return
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in files)
        yield from filter(Path.is_symlink, (Path(parent, name) for name in folders))
