"""Finding the modules that a user's code imports, at any depth, without running any of them."""

import ast
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from fbcc.config import versions

FBCC_DEPENDENCIES = {"fbcc", "numpy", "pandas", "PIL", "pydantic", "scipy", "sklearn", "timm", "torch", "torchvision"}
"""The libraries that fbcc depends on too. Upgrading them, like upgrading fbcc, must not stop work from resuming."""


class SourceFile(NamedTuple):
    content: bytes
    origin: Path | None = None
    """Where it was read from, if it is the user's."""

    @classmethod
    def read(cls, path: Path) -> "SourceFile":
        return cls(path.read_bytes(), path)


def parse_imports(source: str | bytes, package: str = "") -> set[str]:
    """Return every name that the source's import statements might mean as a module, with its parent packages."""
    names = set()
    with suppress(SyntaxError):  # Such a file fails if it is ever imported.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names |= {f"{module}.{alias.name}" for alias in node.names}
    return {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}


def find_dependencies(names: Iterable[str]) -> list[str]:
    """Return the names that are modules, and all that they import. An installed package is one, and is not followed."""
    pending, seen, modules = set(names), set(), []
    while pending:
        name = pending.pop()
        seen.add(name)
        top_level = name.partition(".")[0]
        if top_level in FBCC_DEPENDENCIES or top_level in sys.stdlib_module_names or not (spec := _find_spec(name)):
            continue
        if _is_installed(spec):
            modules.append(top_level)
        elif spec.origin and spec.origin.endswith(".py"):
            modules.append(name)
            pending |= parse_imports(Path(spec.origin).read_bytes(), spec.parent or "") - seen
    return sorted(set(modules))


def filter_user_modules(names: Iterable[str]) -> list[str]:
    """Return those of these loaded modules that are not installed. Code may have imported them by a computed name."""
    specs = {name: getattr(sys.modules[name], "__spec__", None) for name in names}
    return [name for name, spec in specs.items() if spec and not _is_installed(spec)]


def read_user_sources(names: Iterable[str]) -> dict[str, SourceFile]:
    """Return the source of these modules and all that they import, by relative path. Installed code is left out."""
    sources = {}
    for name in find_dependencies(names):
        if (spec := _find_spec(name)) and spec.origin and not _is_installed(spec):
            ending = "/__init__.py" if spec.submodule_search_locations else ".py"
            sources[name.replace(".", "/") + ending] = SourceFile.read(Path(spec.origin))
    return sources


def find_module_files(name: str) -> list[Path]:
    """Return the files of a module that `find_dependencies` listed. An installed package gives all of its files."""
    if not (spec := _find_spec(name)):
        return []
    if _is_installed(spec) and spec.submodule_search_locations:
        return sorted(file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


def digest_module(name: str) -> str:
    return versions.digest_files(find_module_files(name))


def _find_spec(name: str) -> ModuleSpec | None:
    """Find a module's spec. Unlike `importlib.util.find_spec`, this does not import its parent packages."""
    parent, _, child = name.rpartition(".")
    if name in sys.modules or not parent:
        with suppress(ValueError):  # A loaded module need not have a spec.
            return importlib.util.find_spec(name)
        return None
    parent_spec = _find_spec(parent)
    if not (parent_spec and parent_spec.submodule_search_locations):
        return None
    spec = PathFinder.find_spec(child, list(parent_spec.submodule_search_locations))
    if spec:
        spec.name = name
    return spec


def _is_installed(spec: ModuleSpec) -> bool:
    locations = [spec.origin or "", *(spec.submodule_search_locations or ())]
    return any({"site-packages", "dist-packages"} & set(Path(location).parts) for location in locations)
