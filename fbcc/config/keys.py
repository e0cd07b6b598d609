"""Settings by dotted key."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from fbcc.basics.errors import BadInput

Flat = dict[str, Any]
"""Settings by dotted key, such as {"method.students": 3}."""


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in nested.items():
        entries = flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        if duplicates := flat.keys() & entries.keys():
            raise BadInput(f"{min(duplicates)} is set twice")
        flat |= entries
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, leaf = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
        level[leaf] = value
    return nested


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean X?" for the known word that is closest to `word`, or "" if none is close."""
    known = list(known)
    matches = [key for key in known if key.endswith(f".{word}") or key.startswith(f"{word}.")]
    matches = matches or difflib.get_close_matches(word, known, cutoff=0.5)
    return f" Did you mean {matches[0]}?" if matches else ""


def require_known(keys: Iterable[str], known: Iterable[str]) -> None:
    known = dict.fromkeys(known)
    for key in keys:
        if key not in known:
            raise BadInput(f"unknown setting {key}.{did_you_mean(key, known)}")


def describe_differences(before: Flat, after: Flat) -> list[str]:
    """Describe each changed setting. One that `before` lacks came with a later release, and is no difference."""
    return [f"{key} was {before[key]}, now {value}" for key, value in after.items() if before.get(key, value) != value]


def make_value_error(key: str, value: Any, reasons: Iterable[str]) -> BadInput:
    distinct = dict.fromkeys(reason.removeprefix("Value error, ") for reason in reasons)
    return BadInput(f"{key}={value}: {'; or '.join(distinct)}")
