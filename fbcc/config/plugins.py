"""Users' own students, losses, methods, data sets and metrics.

A plug-in file is run, never imported. What it defines then belongs to no module that another process could look up,
so Ray sends it to trials and workers by value, and they need not see the file.
"""

import importlib
import logging
import os
import runpy
import secrets
import sys
import time
import traceback
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from fbcc.basics.errors import BadInput
from fbcc.basics.version import IMPORTED_AT
from fbcc.config import imports, versions

log = logging.getLogger(__name__)

Kind = Literal["student", "loss", "method", "dataset", "metric"]
UNKNOWN = "unknown-"
"""Starts what stands for the digest of code that cannot be read."""
INPUTS = "inputs"
"""The folder in which a result keeps copies of its plug-ins."""


@dataclass(frozen=True)
class Plugin:
    kind: Kind
    name: str
    value: Any
    source: str
    """The file or module that defines it."""
    digest: str | None = None
    """Of its file and of the modules beside it that it imported. A notebook's or script's definition has none."""
    defined_at: float = field(default_factory=time.time)
    nonce: str = ""
    """Stands for a definition that cannot be read."""
    imported: dict[str, str] = field(default_factory=dict)
    """The digest of every other module that it uses, by name, as of the last `load`."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def version(self) -> str:
        return self.digest or versions.of_definition(self.value, self.defined_at) or self.nonce


_registry: dict[tuple[str, str], Plugin] = {}
_imported_at: dict[str, float] = {}
"""When the modules that came in with a plug-in were imported. Any other may be as old as fbcc's own import."""
_code: dict[str, dict[str, bytes]] = {}
_command = secrets.token_hex(6)


def named(kind: Kind) -> dict[str, Any]:
    return {plugin.name: plugin.value for plugin in of_kind(kind)}


def of_kind(kind: Kind) -> list[Plugin]:
    return [plugin for plugin in loaded() if plugin.kind == kind]


def code_of(source: str) -> dict[str, bytes]:
    """The user's files behind a loaded source, by their paths in one folder. Running the first does what it did."""
    return _code.get(source, {})


def loaded() -> list[Plugin]:
    return list(_registry.values())


def find(names: Collection[str], needed_by: object) -> list[Plugin]:
    """By names such as "student mine", which is how a stored model lists them."""
    by_name = {str(plugin): plugin for plugin in loaded()}
    if missing := [name for name in names if name not in by_name]:
        raise BadInput(
            f"{needed_by} needs the plug-in {' and the plug-in '.join(missing)}. "
            "A model never loads code by itself, so name the file: plugins=[FILE.py]"
        )
    return [by_name[name] for name in names]


def install(plugins: Iterable[Plugin]) -> None:
    _registry.update({(plugin.kind, plugin.name): plugin for plugin in plugins})


def register(kind: Kind, name: str, value: Any) -> None:
    file = getattr(sys.modules.get(value.__module__), "__file__", None) if value.__module__ != "__main__" else None
    install([Plugin(kind, name, value, value.__module__, file and versions.of_files([file]), nonce=unknown_code())])


def unknown_code() -> str:
    """It is new for each command, so nothing that such code made is reused."""
    return UNKNOWN + _command


def resolve(sources: Any, beside: Path = Path()) -> list[str]:
    """Each file as an absolute path, looked for `beside` a settings file and then in the working directory.

    A settings file that names a result's copy finds it beside itself too, so that the two can move together.
    """

    def one(source: str) -> str:
        file = Path(source if source.endswith(".py") else f"{source}.py").expanduser()
        _, is_a_copy, within = source.rpartition(f"/{INPUTS}/")
        places = [beside / file, file, *([beside / INPUTS / within] if is_a_copy else [])]
        return next((str(path.absolute()) for path in places if path.is_file()), source)

    return [one(str(source)) for source in (sources if isinstance(sources, list | tuple) else [sources]) if source]


def load(sources: Any) -> None:
    """Run the files afresh, so that an edit counts, and import the modules."""
    global _command
    _command = secrets.token_hex(6)
    for source in resolve(sources):
        if source.endswith(".py") and not Path(source).is_file():
            raise BadInput(f"plugins: {source} does not exist")
        with blamed(f"cannot load the plug-in {source}"), _noting_imports():
            if source.endswith(".py"):
                _run(Path(source))
            else:
                importlib.import_module(source)
                own = imports.users_code([source.rsplit(".", depth)[0] for depth in range(source.count(".") + 1)])
                _code[source] = own and {f"import_{source}.py": f"import {source}\n".encode()} | own
    for plugin in loaded():
        if not plugin.source.endswith(".py"):
            used = [plugin.source] if plugin.digest else versions.modules_used(plugin.value, imports.named_in)
            install([replace(plugin, nonce=unknown_code(), imported=_digests(used))])


@contextmanager
def _noting_imports() -> Iterator[None]:
    before, started = set(sys.modules), time.time()
    yield
    _imported_at.update(dict.fromkeys(sys.modules.keys() - before, started))


def _digests(names: Iterable[str], fresh: Collection[str] = ()) -> dict[str, str]:
    """Of these modules and all that they import. Those that are `fresh` were imported just now."""
    digests = {}
    for name in imports.reached_from(names):
        digests[name] = imports.digest(name)
        since = _imported_at.get(name, IMPORTED_AT)
        is_edited = any(since < file.stat().st_mtime <= time.time() for file in imports.files_of(name))
        if is_edited and name in sys.modules and name not in fresh:
            log.warning(
                "%s may have been edited since it was imported, so nothing is reused until Python restarts", name
            )
            digests[name] = unknown_code()
    return digests


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Report an error in a user's code as bad input, with its place."""
    try:
        yield
    except BadInput:
        raise
    except Exception as error:
        libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]) + os.sep, "<frozen")
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        raise BadInput(f"{what}: {type(error).__name__}: {error}{place}") from error


def _run(file: Path) -> None:
    for stale in [key for key, plugin in _registry.items() if plugin.source == str(file)]:
        del _registry[stale]
    before, imported, wrote_bytecode = dict(_registry), set(sys.modules), sys.dont_write_bytecode
    sys.path.append(str(file.parent))
    sys.dont_write_bytecode = True  # Python would miss an edit made within a second of compiling.
    try:
        runpy.run_path(str(file), run_name="fbcc_plugin")
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(str(file.parent)))
        sys.dont_write_bytecode = wrote_bytecode
        # The modules beside it are forgotten too, so that they also travel by value and are read again next time.
        beside = [name for name in sorted(sys.modules.keys() - imported) if _lies_in(file.parent, name)]
        helpers = [getattr(sys.modules.pop(name), "__file__", None) for name in beside]
    files = [file, *map(Path, filter(None, helpers))]
    fresh = sys.modules.keys() - imported
    named = {name for own in files if own.suffix == ".py" for name in imports.named_in(own.read_bytes())}
    others = _digests({*named, *imports.users_own(fresh)} - set(beside), fresh)
    _code[str(file)] = {str(own.relative_to(file.parent)): own.read_bytes() for own in files}
    _code[str(file)] |= imports.users_code(others)
    new = [plugin for key, plugin in _registry.items() if plugin is not before.get(key)]
    install(replace(plugin, source=str(file), digest=versions.of_files(files), imported=others) for plugin in new)


def _lies_in(folder: Path, module: str) -> bool:
    top = module.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return top != "fbcc" and any(place in (str(folder / top), str(folder / f"{top}.py")) for place in places)
