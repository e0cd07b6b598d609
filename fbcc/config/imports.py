"""Finding the modules that a user's code imports, at any depth, without running any of them."""

import ast
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from fbcc.config import versions

LIBRARIES = {"fbcc", "numpy", "pandas", "PIL", "pydantic", "scipy", "sklearn", "timm", "torch", "torchvision"}
"""fbcc stands on these too, so like its own upgrades, theirs must not stop work from resuming."""


def named_in(source: str | bytes, package: str = "") -> set[str]:
    """Every name that an import statement might mean as a module, with the packages above it."""
    names = set()
    with suppress(SyntaxError):  # Such a file fails if it is ever imported.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names |= {f"{module}.{alias.name}" for alias in node.names}
    return {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}


def reached_from(names: Iterable[str]) -> list[str]:
    """Those that are modules, and all that they import. An installed package counts as one, and is not followed."""
    waiting, seen, modules = set(names), set(), []
    while waiting:
        name = waiting.pop()
        seen.add(name)
        top = name.partition(".")[0]
        if top in LIBRARIES or top in sys.stdlib_module_names or not (spec := _find(name)):
            continue
        if _is_installed(spec):
            modules.append(top)
        elif spec.origin and spec.origin.endswith(".py"):
            modules.append(name)
            waiting |= named_in(Path(spec.origin).read_bytes(), spec.parent or "") - seen
    return sorted(set(modules))


def users_own(names: Iterable[str]) -> list[str]:
    """Of these loaded modules, the ones that are not installed. Code may have imported them by a computed name."""
    specs = {name: getattr(sys.modules[name], "__spec__", None) for name in names}
    return [name for name, spec in specs.items() if spec and not _is_installed(spec)]


def users_code(names: Iterable[str]) -> dict[str, bytes]:
    """The source of these modules and all that they import, without what is installed, by its path in one folder."""
    code = {}
    for name in reached_from(names):
        if (spec := _find(name)) and spec.origin and not _is_installed(spec):
            ending = "/__init__.py" if spec.submodule_search_locations else ".py"
            code[name.replace(".", "/") + ending] = Path(spec.origin).read_bytes()
    return code


def files_of(name: str) -> list[Path]:
    """For one of the names from `reached_from`."""
    if not (spec := _find(name)):
        return []
    if _is_installed(spec) and spec.submodule_search_locations:
        return sorted(file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


def digest(name: str) -> str:
    return versions.of_files(files_of(name))


def _find(name: str) -> ModuleSpec | None:
    """Unlike `find_spec`, it does not import the packages above the module."""
    parent, _, own = name.rpartition(".")
    if name in sys.modules or not parent:
        with suppress(ValueError):  # A loaded module need not have a spec.
            return importlib.util.find_spec(name)
        return None
    above = _find(parent)
    if not (above and above.submodule_search_locations):
        return None
    spec = PathFinder.find_spec(own, list(above.submodule_search_locations))
    if spec:
        spec.name = name
    return spec


def _is_installed(spec: ModuleSpec) -> bool:
    places = [spec.origin or "", *(spec.submodule_search_locations or ())]
    return any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places)
