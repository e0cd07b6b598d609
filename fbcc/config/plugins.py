"""Users' own students, losses, methods, data sets and metrics.

A plug-in file is run, never imported. What it defines then belongs to no module that another process could look up,
so Ray sends it to trials and workers by value, and they need not see the file.
"""

import functools
import importlib
import logging
import os
import runpy
import secrets
import sys
import time
import traceback
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from fbcc.basics.errors import BadInput
from fbcc.basics.version import IMPORTED_AT
from fbcc.config import imports, versions
from fbcc.config.imports import SourceFile

log = logging.getLogger(__name__)

T = TypeVar("T")
Kind = Literal["student", "loss", "method", "dataset", "metric"]
UNKNOWN_PREFIX = "unknown-"
"""The prefix of the placeholder that stands for the digest of code that cannot be read."""
ARCHIVE_FOLDER = "inputs"
"""The folder in which a result keeps copies of its plug-ins."""


@dataclass(frozen=True)
class Plugin:
    kind: Kind
    name: str
    value: Any
    source: str
    """The file or module that defines it."""
    digest: str | None = None
    """The digest of its file and of the sibling modules that it imported. None for a notebook's or script's."""
    defined_at: float = field(default_factory=time.time)
    nonce: str = ""
    """The version of a definition whose source cannot be read."""
    imported: dict[str, str] = field(default_factory=dict)
    """The digest of every other module that it uses, by name, as of the last `load`."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def version(self) -> str:
        return self.digest or versions.digest_definition(self.value, self.defined_at) or self.nonce


_registry: dict[tuple[str, str], Plugin] = {}
_imported_at: dict[str, float] = {}
"""The time at which a plug-in imported each module. Any other module may be as old as fbcc's own import."""
_source_files: dict[str, dict[str, SourceFile]] = {}
_command_id = secrets.token_hex(6)


def get_definitions(kind: Kind) -> dict[str, Any]:
    """Return the registered functions or classes of one kind, by name."""
    return {plugin.name: plugin.value for plugin in list_by_kind(kind)}


def list_by_kind(kind: Kind) -> list[Plugin]:
    return [plugin for plugin in list_loaded() if plugin.kind == kind]


def get_source_files(source: str) -> dict[str, SourceFile]:
    """Return the user's files behind a loaded source, by relative path. Running the first loads the same plug-ins."""
    return _source_files.get(source, {})


def list_loaded() -> list[Plugin]:
    return list(_registry.values())


def find(names: Collection[str], needed_by: object) -> list[Plugin]:
    """Return the plug-ins with these names. A name has the form "student mine", as a stored model lists it."""
    by_name = {str(plugin): plugin for plugin in list_loaded()}
    if missing := [name for name in names if name not in by_name]:
        raise BadInput(
            f"{needed_by} needs the plug-in {' and the plug-in '.join(missing)}. "
            "A model never loads code by itself, so name the file: plugins=[FILE.py]"
        )
    return [by_name[name] for name in names]


def install(plugins: Iterable[Plugin]) -> None:
    _registry.update({(plugin.kind, plugin.name): plugin for plugin in plugins})


def register(kind: Kind, name: str, value: Any) -> None:
    module = value.__module__
    file = None if module == "__main__" else getattr(sys.modules.get(module), "__file__", None)
    digest = versions.digest_files([file]) if file else None
    install([Plugin(kind, name, value, module, digest, nonce=get_unknown_digest())])


def cache_until_registry_changes(function: Callable[..., T]) -> Callable[..., T]:
    """Like `functools.cache`, but forget every result when a plug-in is registered, replaced or removed."""
    cached = functools.cache(function)
    cached_for: list[Plugin] = []

    @functools.wraps(function)
    def wrapper(*arguments: Hashable) -> T:
        if (current := list_loaded()) != cached_for:
            cached.cache_clear()
            cached_for[:] = current
        return cached(*arguments)

    return wrapper


def get_unknown_digest() -> str:
    """Return a placeholder for a digest. It is new for each command, so nothing that such code made is reused."""
    return UNKNOWN_PREFIX + _command_id


def resolve(sources: Any, beside: Path = Path()) -> list[str]:
    """Make each file's path absolute, looking `beside` a settings file and then in the working directory.

    A settings file that names a result's copy finds it beside itself too, so that the two can move together.
    """

    def locate(source: str) -> str:
        file = Path(source if source.endswith(".py") else f"{source}.py").expanduser()
        candidates = [beside / file, file]
        _, is_archived, archived_path = source.rpartition(f"/{ARCHIVE_FOLDER}/")
        if is_archived:
            candidates.append(beside / ARCHIVE_FOLDER / archived_path)
        return next((str(path.absolute()) for path in candidates if path.is_file()), source)

    sources = sources if isinstance(sources, list | tuple) else [sources]
    return [locate(str(source)) for source in sources if source]


def load(sources: Any) -> None:
    """Run the files afresh, so that an edit counts, and import the modules."""
    global _command_id
    _command_id = secrets.token_hex(6)
    for source in resolve(sources):
        if source.endswith(".py") and not Path(source).is_file():
            raise BadInput(f"plugins: {source} does not exist")
        modules_before, started = set(sys.modules), time.time()
        with blame_user_code(f"cannot load the plug-in {source}"):
            if source.endswith(".py"):
                _run_file(Path(source))
            else:
                _import_module(source)
        _imported_at.update(dict.fromkeys(sys.modules.keys() - modules_before, started))
    for plugin in list_loaded():
        if not plugin.source.endswith(".py"):
            used = [plugin.source] if plugin.digest else versions.find_used_modules(plugin.value, imports.parse_imports)
            install([replace(plugin, nonce=get_unknown_digest(), imported=_digest_modules(used))])


def _digest_modules(names: Iterable[str], fresh: Collection[str] = ()) -> dict[str, str]:
    """Digest these modules and all that they import. Those that are `fresh` were imported just now."""
    digests = {}
    for name in imports.find_dependencies(names):
        digests[name] = imports.digest_module(name)
        since = _imported_at.get(name, IMPORTED_AT)
        is_edited = any(since < file.stat().st_mtime <= time.time() for file in imports.find_module_files(name))
        if is_edited and name in sys.modules and name not in fresh:
            log.warning(
                "%s may have been edited since it was imported, so nothing is reused until Python restarts", name
            )
            digests[name] = get_unknown_digest()
    return digests


@contextmanager
def blame_user_code(message: str) -> Iterator[None]:
    """Report an error in a user's code as bad input, with its place."""
    try:
        yield
    except BadInput:
        raise
    except Exception as error:
        libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]) + os.sep, "<frozen")
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if not frame.filename.startswith(libraries)]
        place = f" ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})" if user_frames else ""
        raise BadInput(f"{message}: {type(error).__name__}: {error}{place}") from error


def _import_module(name: str) -> None:
    importlib.import_module(name)
    files = imports.read_user_sources([name.rsplit(".", depth)[0] for depth in range(name.count(".") + 1)])
    loader = {f"import_{name}.py": SourceFile(f"import {name}\n".encode())}
    _source_files[name] = loader | files if files else {}


def _run_file(file: Path) -> None:
    for stale in [key for key, plugin in _registry.items() if plugin.source == str(file)]:
        del _registry[stale]
    registry_before, modules_before, wrote_bytecode = dict(_registry), set(sys.modules), sys.dont_write_bytecode
    sys.path.append(str(file.parent))
    sys.dont_write_bytecode = True  # Python would miss an edit made within a second of compiling.
    try:
        runpy.run_path(str(file), run_name="fbcc_plugin")
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(str(file.parent)))
        sys.dont_write_bytecode = wrote_bytecode
        # The modules beside it are forgotten too, so that they also travel by value and are read again next time.
        siblings = [name for name in sorted(sys.modules.keys() - modules_before) if _is_module_in(file.parent, name)]
        sibling_files = [getattr(sys.modules.pop(name), "__file__", None) for name in siblings]
    files = [file, *map(Path, filter(None, sibling_files))]
    fresh = sys.modules.keys() - modules_before
    sources = [path.read_bytes() for path in files if path.suffix == ".py"]
    imported_names = {name for source in sources for name in imports.parse_imports(source)}
    dependencies = _digest_modules({*imported_names, *imports.filter_user_modules(fresh)} - set(siblings), fresh)
    _source_files[str(file)] = {str(path.relative_to(file.parent)): SourceFile.read(path) for path in files}
    _source_files[str(file)] |= imports.read_user_sources(dependencies)
    defined = [plugin for key, plugin in _registry.items() if plugin is not registry_before.get(key)]
    digest = versions.digest_files(files)
    install(replace(plugin, source=str(file), digest=digest, imported=dependencies) for plugin in defined)


def _is_module_in(folder: Path, module: str) -> bool:
    top_level = module.partition(".")[0]
    spec = getattr(sys.modules.get(top_level), "__spec__", None)
    locations = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    expected = (str(folder / top_level), str(folder / f"{top_level}.py"))
    return top_level != "fbcc" and any(location in expected for location in locations)
