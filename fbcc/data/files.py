"""A data set in one file: a table or some arrays. Each format's own library reads it into named columns."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.data.images.finding import resolve_listed_path
from fbcc.storage import errors_as_bad_input, spreadsheets

log = logging.getLogger(__name__)

Arrays = dict[str, Any]
NAMES = {
    "inputs": ("embeddings", "embedding", "features", "feature", "feats", "images", "x", "0", "", "path"),
    "labels": ("labels", "label", "y", "targets", "target", "class", "1"),
    "split": ("is_test", "split"),
    "tasks": ("task", "tasks"),
}
"""The names under which each column is looked for, in this order. A tuple's tensors are called 0 and 1."""
SPLIT = re.compile(r"(train|val|test)[_.](.+)|(.+)[_.](train|val|test)")
"""The name of an array that holds one split, as in MedMNIST's `train_images`."""


class Columns(NamedTuple):
    inputs: Any
    """A list of paths, an array of images, or a matrix of features."""
    labels: Any = None
    split: Any = None
    tasks: Any = None
    views: Any = None


def is_data_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in READERS


def read_data_file(file: Path) -> Columns:
    if not file.is_file():
        raise BadInput(f"{file} does not exist")
    arrays = _join_splits({name.strip().lower(): array for name, array in READERS[file.suffix.lower()](file).items()})
    found = {role: next((name for name in names if name in arrays), None) for role, names in NAMES.items()}
    if found["inputs"] is None:
        matrices = [name for name in arrays.keys() - found.values() if np.ndim(arrays[name]) == 2]
        if len(matrices) != 1:
            raise BadInput(
                f"{file} has {abbreviate_list(list(arrays)) or 'nothing'}. "
                "Call its features `embeddings`, its images `images`, or its images' files `path`"
            )
        found["inputs"] = matrices[0]
    found["views"] = "views" if "views" in arrays else None
    if unused := [name for name in arrays if name not in found.values()]:
        log.info("These parts of %s are not used: %s", file.name, abbreviate_list(unused))
    columns = Columns(**{role: arrays[name] for role, name in found.items() if name is not None})
    return columns._replace(inputs=_resolve_paths(columns.inputs, file)) if found["inputs"] == "path" else columns


def _resolve_paths(cells: Any, file: Path) -> list[Path]:
    return [resolve_listed_path(file, str(cell)) for cell in cells]


def _join_splits(arrays: Arrays) -> Arrays:
    """Join arrays such as `train_images` and `test_images` into one, and add the column `split`."""
    by_split: dict[str, Arrays] = {}
    for name, array in arrays.items():
        if (match := SPLIT.fullmatch(name)) and name not in NAMES["split"]:
            by_split.setdefault(match[1] or match[4], {})[match[2] or match[3]] = array
    if not by_split or arrays.keys() & set(NAMES["inputs"]):
        return arrays
    parts = dict(sorted(by_split.items(), key=lambda item: ("train", "val", "test").index(item[0])))
    shared = [name for name in next(iter(parts.values())) if all(name in part for part in parts.values())]
    if not shared:
        return arrays
    try:
        joined = {name: np.concatenate([part[name] for part in parts.values()]) for name in shared}
    except ValueError as error:
        raise BadInput(f"the splits of {', '.join(shared)} do not fit together: {error}") from error
    return joined | {"split": np.repeat(list(parts), [len(part[shared[0]]) for part in parts.values()])}


def _read_numpy(file: Path) -> Arrays:
    name = file.name
    try:
        content = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"": content}
        arrays = {}
        for name in content.files:
            arrays[name] = content[name]
        return arrays
    except (OSError, EOFError, BadZipFile, ValueError) as error:
        if not re.search("object", str(error), re.IGNORECASE):
            raise BadInput(f"{file} is not a whole NumPy file. Save it again with numpy.savez") from None
        raise BadInput(
            f"`{name}` in {file} holds Python objects, which could run code. "
            "Save text with .astype(str), and features with numpy.stack"
        ) from None


def _read_tensors(file: Path) -> Arrays:
    import torch

    from fbcc.storage.tensor_files import read_tensor_file

    def to_array(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()

    return {name: to_array(value) for name, value in read_tensor_file(file).items()}


def _read_parquet(file: Path) -> Arrays:
    """Read a table. Its features are one column of lists, or else all its other columns of floats."""
    import pandas as pd

    with errors_as_bad_input(file, "read"):
        table = pd.read_parquet(file)
        known = {name for names in NAMES.values() for name in names if not name.isdecimal()}
        is_known = [str(name).strip().lower() in known for name in table]
        floats = table.loc[:, np.logical_not(is_known)].select_dtypes("floating")
        has_inputs = any(str(name).strip().lower() in known & set(NAMES["inputs"]) for name in table)
        arrays = {} if has_inputs or floats.shape[1] < 2 else {"embeddings": floats.to_numpy()}
        for name, column in table.drop(columns=floats.columns if arrays else []).items():
            if len(column) and isinstance(column.iloc[0], np.ndarray):
                arrays[str(name)] = np.stack(column.tolist())
            else:
                arrays[str(name)] = column.astype(object).where(column.notna(), None).to_numpy()
    return arrays


def _read_csv(file: Path) -> Arrays:
    roles = ["path", "label", "task", "split"]
    rows = list(spreadsheets.read_columns(file, roles[:1], roles[1:]).values())
    log.info("Found %s in %s", format_count(len(rows), "row"), file)
    if not rows:
        raise BadInput(f"{file} lists no image")
    return {
        name: column for name, column in zip(roles, zip(*rows, strict=True), strict=True) if "".join(column).strip()
    }


READERS: dict[str, Callable[[Path], Arrays]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".safetensors": _read_tensors,
    ".pt": _read_tensors,
    ".pth": _read_tensors,
    ".parquet": _read_parquet,
    ".csv": _read_csv,
    ".tsv": _read_csv,
}
