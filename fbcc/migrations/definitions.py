"""Recognising a plug-in that a notebook or script defined, in work of format 2, which knew it by its bytecode."""

import hashlib
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from fbcc.config import plugins, versions


def upgrade_plugin_versions(stored: dict[str, str]) -> dict[str, str]:
    """Give today's version to each loaded plug-in that is the same as it was. The others keep the stored one."""
    unchanged = [
        plugin
        for plugin in plugins.list_loaded()
        if not plugin.digest and str(plugin) in stored and stored[str(plugin)] == _digest_bytecode(plugin.value)
    ]
    return stored | {str(plugin): plugin.version for plugin in unchanged}


def _digest_bytecode(value: Any) -> str:
    return hashlib.sha256(repr(list(_walk_code(value, value.__module__, set()))).encode()).hexdigest()[:12]


def _walk_code(value: Any, module: str, seen: set[int]) -> Iterator[object]:
    """Yield what a notebook's or script's definition does: its code, and whatever it uses from the same place."""
    if isinstance(value, CodeType):
        yield value.co_code, value.co_names
        children: list[Any] = list(value.co_consts)
    elif isinstance(value, FunctionType | type):
        yield value.__qualname__
        if value.__module__ != module or id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, type):
            members = [member for name, member in vars(value).items() if callable(member) or not name.startswith("_")]
            children = [*value.__bases__, *(getattr(member, "fget", member) for member in members)]
        else:
            names = versions.list_referenced_names(value.__code__)
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            children = [value.__code__, value.__defaults__, *enclosed, *used]
    else:
        yield sorted(map(repr, value)) if isinstance(value, set | frozenset) else re.sub(r" at 0x\w+", "", repr(value))
        return
    for child in children:
        yield from _walk_code(child, module, seen)
