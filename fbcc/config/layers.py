"""Settings come in layers: a preset's base, the preset, a search or study's file, and the user's overrides."""

from pathlib import Path
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten
from fbcc.config.reading import OwnFile, Source, own_file, read_file, shipped_file

PRESETS = Path(__file__).parents[1] / "presets"


def preset_settings(source: str) -> Flat:
    """Return the settings of a preset or file, merged over those of its `base`."""
    preset, files = own_files(source)
    return layered(shipped_preset(preset), *(file.content for file in files))


def own_files(source: Source | None, beside: Path = Path()) -> tuple[str | None, list[OwnFile]]:
    """Follow `base` through the user's files. Return the preset that the chain ends at, and the files, lowest first."""
    files: list[OwnFile] = []
    while source is not None and (file := own_file(source, PRESETS, "run", beside)):
        if any((file.folder, file.raw_bytes) == (other.folder, other.raw_bytes) for other in files):
            raise BadInput(f"{file.folder / file.name} is its own base")
        source, beside = take_base(file.content), file.folder
        files.insert(0, file._replace(content=flatten(file.content)))
    assert not isinstance(source, dict)
    return source, files


def shipped_preset(name: str | None) -> Flat:
    if name is None:
        return {}
    settings = flatten(read_file(shipped_file(name, PRESETS, "preset")))
    return layered(shipped_preset(settings.pop("base", None)), settings)


def take_base(content: dict[str, Any]) -> Source | None:
    base = content.pop("base", None)
    return base if base is None or isinstance(base, dict) else str(base)


def layered(*layers: Flat) -> Flat:
    """Merge layers of settings, of which later ones win.

    A layer that names another method moves the earlier `method.*` settings to `methods.NAME.*`.
    """
    merged: Flat = {}
    for layer in layers:
        method = method_name(merged)
        if layer.get("method.name", method) != method:
            for key in [key for key in merged if key.startswith("method.")]:
                merged[f"methods.{method}.{key.removeprefix('method.')}"] = merged.pop(key)
        merged |= layer
    return merged


def chosen(flat: Flat) -> Flat:
    """Return one run's settings: its method's `methods.NAME.*` become the defaults for `method.*` and `train.*`."""
    prefix = f"methods.{method_name(flat)}."
    defaults = {key.removeprefix(prefix): value for key, value in flat.items() if key.startswith(prefix)}
    defaults = {key if key.startswith("train.") else f"method.{key}": value for key, value in defaults.items()}
    return defaults | {key: value for key, value in flat.items() if not key.startswith("methods.")}


def method_name(flat: Flat) -> object:
    return flat.get("method.name", "fbcc")
