"""Recognising a plug-in that a notebook or script defined, in work of format 2, which knew it by its bytecode."""

import hashlib
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from fbcc.config import plugins, versions


def plugin_versions(stored: dict[str, str]) -> dict[str, str]:
    """With today's version for each loaded plug-in that is the same as it was. The others stay different."""
    unchanged = [
        plugin
        for plugin in plugins.loaded()
        if not plugin.digest and str(plugin) in stored and stored[str(plugin)] == _digest(plugin.value)
    ]
    return stored | {str(plugin): plugin.version for plugin in unchanged}


def _digest(value: Any) -> str:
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
            used = [value.__globals__[name] for name in versions.names_in(value.__code__) if name in value.__globals__]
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
