"""Telling whether a plug-in's code or a file's content has changed."""

import hashlib
import inspect
import io
import math
import pickle
import sys
import textwrap
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any


def digest_files(files: Iterable[str | Path]) -> str:
    digests = []
    for file in map(Path, files):
        status = file.stat()
        digests.append(_digest_file(file, status.st_size, status.st_ctime_ns))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


@cache
def _digest_file(file: Path, *state: int) -> bytes:
    """Digest a file once for each `state` of it. A weights file is large, and every run of a search asks."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def digest_definition(definition: Any, defined_at: float) -> str | None:
    """Digest a notebook's or script's definition: its source text, and whatever it uses from the same place.

    The rest of the script is free to change. Returns None if a source or a value cannot be read.
    """
    pickled = io.BytesIO()
    try:
        _SourcePickler(pickled, definition.__module__, defined_at).dump(definition)
    except Exception:  # Pickling runs the user's code, which may raise anything.
        return None
    return hashlib.sha256(pickled.getvalue()).hexdigest()[:12]


def find_used_modules(definition: Any, parse_imports: Callable[[str], set[str]]) -> set[str]:
    """Return the modules that a notebook's or script's definition uses. `parse_imports` lists a source's imports."""
    pickler = _SourcePickler(io.BytesIO(), definition.__module__, defined_at=math.inf)
    with suppress(Exception):  # Then it has no digest either, so nothing is reused.
        pickler.dump(definition)
    imported = {name for source in pickler.sources for name in parse_imports(textwrap.dedent(source))}
    return (pickler.modules | imported) - {definition.__module__}


class _SourcePickler(pickle.Pickler):
    """A pickler for digests only. It writes one module's functions and classes as source, and other code by name."""

    def __init__(self, file: io.BytesIO, module: str, defined_at: float):
        super().__init__(file, protocol=5)
        self.module, self.defined_at = module, defined_at
        self.seen: set[Any] = set()
        self.sources: list[str] = []
        self.modules: set[str] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, ModuleType):
            # The definition may reach any loaded module below it, as an attribute.
            self.modules |= {name for name in sys.modules if f"{name}.".startswith(f"{value.__name__}.")}
            return value.__name__
        if not isinstance(value, FunctionType | type):
            return [value.numpy(force=True)] if hasattr(value, "numpy") else None  # A tensor pickles its address.
        if value.__module__ != self.module or value in self.seen:
            self.modules.add(str(value.__module__))
            return f"{value.__module__}.{value.__qualname__}"
        self.seen.add(value)
        if isinstance(value, type):
            return self._describe_class(value)
        return self._describe_function(inspect.unwrap(value))

    def _describe_class(self, cls: type) -> list[Any]:
        members = {name: member for name, member in vars(cls).items() if callable(member) or not name.startswith("__")}
        members.pop("_abc_impl", None)
        if is_dataclass(cls):  # Its generated methods have no source.
            members = {name: member for name, member in members.items() if not _is_generated(member)}
        return [cls.__qualname__, cls.__bases__, members]

    def _describe_function(self, function: FunctionType) -> list[Any]:
        code, file = function.__code__, Path(function.__code__.co_filename)
        if file.is_file() and file.stat().st_mtime > self.defined_at:
            raise OSError(f"{file} no longer holds the code that is running")
        last_column = max(column or 0 for *_, column in code.co_positions())  # Tells apart two lambdas in one line.
        namespace = function.__globals__
        used = {name: namespace[name] for name in list_referenced_names(code) if name in namespace}
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        source = inspect.getsource(function)
        self.sources.append(source)
        return [source, last_column, function.__defaults__, function.__kwdefaults__, enclosed, used]


def _is_generated(member: Any) -> bool:
    return isinstance(member, FunctionType) and inspect.unwrap(member).__code__.co_filename == "<string>"


def list_referenced_names(code: CodeType) -> list[str]:
    """Return the global names and attributes that a function mentions, in its inner functions too."""
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for function in inner for name in list_referenced_names(function))]
