"""The meaning of a data set's labels, tasks and splits, in the shapes and types in which people have them."""

import calendar
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.data.images.layouts import TEST_NAME, TRAIN_NAME

MISSING = -1
"""The code of a row that has no label."""
MISSING_TEXT = re.compile(r"|-\d+|nan|NaN|NAN|NaT|NA|N/A|n/a|#N/A|<NA>|null|NULL")
WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0*")
MONTHS = "|".join(f"{name}|{name[:3]}" for name in calendar.month_name[1:])
UNSORTABLE_DATE = re.compile(
    rf"(?i)^\d\d?[/.-]\d\d?[/.-]\d{{4}}|^\d\d?/\d\d?/\d\d\b|(?<![a-z])({MONTHS}|sept)(?![a-z])"
)


def read_labels(column: Any, count: int, what: str) -> list[str | None]:
    """Return each row's class as text, or None for a row without one: an empty cell, NaN, or a negative number."""
    values = _to_vector(column, count, what)
    if fraction := next((value for value in values if isinstance(value, float) and 0 < value % 1 < 1), None):
        raise BadInput(f"{what} holds {fraction}, which is no class. Give whole numbers or names")
    return [None if value is None or MISSING_TEXT.fullmatch(text := _to_text(value)) else text for value in values]


def read_tasks(column: Any, count: int, what: str) -> list[str]:
    names = [None if value is None else _to_text(value) for value in _to_vector(column, count, what)]
    if missing := [row for row, name in enumerate(names) if name in (None, "", "nan", "NaT")]:
        raise BadInput(f"{what} is empty in {len(missing)} of its {count} rows, first in row {missing[0]} from 0")
    if all(UNSORTABLE_DATE.search(str(name)) for name in set(names)):
        raise BadInput(f"{what} holds dates such as {names[0]}, whose order is unclear. Write them as 2024-01-31")
    return list(map(str, names))


def read_splits(column: Any, count: int, what: str) -> np.ndarray:
    """Return a mask of the rows that are for testing, from flags or from names such as train and val."""
    names = [_to_text(value).lower() for value in _to_vector(column, count, what)]
    is_test = {}
    for name in dict.fromkeys(names):
        is_test[name] = name in ("1", "true") or bool(TEST_NAME.search(name) and not TRAIN_NAME.search(name))
        if not (is_test[name] or name in ("0", "false") or TRAIN_NAME.search(name)):
            raise BadInput(f"{what} holds {name!r}. Each row must say train, val or test")
    return np.array([is_test[name] for name in names], bool)


def encode(names: Sequence[str | None], *, naturally: bool = False) -> tuple[np.ndarray, list[str]]:
    """Return each row's code, and the sorted names that the codes stand for. `naturally` puts day 2 before day 10."""
    ordered = sorted({name for name in names if name is not None}, key=_order_naturally if naturally else _order)
    codes = {None: MISSING} | {name: code for code, name in enumerate(ordered)}
    return np.array([codes[name] for name in names], np.int64), ordered


def _order(name: str) -> Any:
    return int(name) if name.isdecimal() else -1, name  # Classes named 0, 1, ... 10 are in order only as numbers.


def _order_naturally(name: str) -> Any:
    if re.fullmatch(r"-?\d+(\.\d+)?", name):
        return ["", float(name)]
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name))]


def _to_vector(column: Any, count: int, what: str) -> list[Any]:
    """Return one value for each row. A column of shape (N, 1) and one-hot rows are taken too."""
    array = np.asarray(column)
    if array.ndim == 2 and array.shape in ((count, 1), (1, count)):
        array = array.ravel()
    if array.ndim == 2 and len(array) == count and np.isin(array, (0, 1)).all() and array.sum(axis=1).max() == 1:
        array = np.where(array.any(axis=1), array.argmax(axis=1), MISSING)
    if array.shape != (count,):
        raise BadInput(f"{what} has the shape {array.shape}, and must have one value for each of the {count} rows")
    return (array.astype(str) if array.dtype.kind == "M" else array).tolist()


def _to_text(value: Any) -> str:
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    whole = WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else unicodedata.normalize("NFC", text)
