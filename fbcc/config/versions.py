"""Telling whether a plug-in's code or a file's content has changed."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any


def of_files(files: Iterable[str | Path]) -> str:
    found = [
        _of_file(Path(file), status.st_size, status.st_ctime_ns) for file in files for status in [Path(file).stat()]
    ]
    return hashlib.sha256(b"".join(found)).hexdigest()[:12]


@cache
def _of_file(file: Path, *state: int) -> bytes:
    """A weights file is large, and every run of a search asks."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def of_definition(value: Any) -> str:
    """For one made in a notebook or a script, where the rest of the file is free to change."""
    return hashlib.sha256(repr(list(_code_of(value, value.__module__, set()))).encode()).hexdigest()[:12]


def _code_of(value: Any, module: str, seen: set[int]) -> Iterator[object]:
    """What a definition in a notebook or script does: its own code, and whatever it uses from the same place."""
    if isinstance(value, CodeType):
        yield value.co_code, value.co_names
        parts: list[Any] = list(value.co_consts)
    elif isinstance(value, FunctionType | type):
        yield value.__qualname__
        if value.__module__ != module or id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, type):
            own = [member for name, member in vars(value).items() if callable(member) or not name.startswith("_")]
            parts = [*value.__bases__, *(getattr(member, "fget", member) for member in own)]
        else:
            used = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
            parts = [
                value.__code__,
                value.__defaults__,
                *(cell.cell_contents for cell in value.__closure__ or ()),
                *used,
            ]
    else:
        yield sorted(map(repr, value)) if isinstance(value, set | frozenset) else re.sub(r" at 0x\w+", "", repr(value))
        return
    for part in parts:
        yield from _code_of(part, module, seen)


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]
