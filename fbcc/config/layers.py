"""Settings come in layers: a preset's base, the preset, a search or study's file, and the user's overrides."""

from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten
from fbcc.config.reading import own_file, read_file, shipped_file

PRESETS = Path(__file__).parents[1] / "presets"


def preset_settings(source: str) -> Flat:
    """What a preset or file sets, over whatever its `base` sets."""
    preset, files = own_files(source)
    return layered(shipped_preset(preset), *files)


def own_files(source: str, beside: Path = Path()) -> tuple[str | None, list[Flat]]:
    """Follow `base` through the user's files. Returns the preset that it ends at, and their layers, lowest first."""
    files: dict[Path, Flat] = {}
    base: str | None = source
    while base is not None and (path := own_file(base, PRESETS, beside)):
        path = path.resolve()
        if path in files:
            raise BadInput(f"{path} is its own base")
        files[path] = flatten(read_file(path))
        base, beside = _take_base(files[path]), path.parent
    return base, list(reversed(files.values()))


def shipped_preset(name: str | None) -> Flat:
    if name is None:
        return {}
    settings = flatten(read_file(shipped_file(name, PRESETS, "preset")))
    return layered(shipped_preset(_take_base(settings)), settings)


def _take_base(settings: Flat) -> str | None:
    base = settings.pop("base", None)
    return None if base is None else str(base)


def layered(*layers: Flat) -> Flat:
    """Later layers win. One that names another method sets the earlier `method.*` aside, under `methods.NAME.*`."""
    flat: Flat = {}
    for layer in layers:
        before = method_name(flat)
        if layer.get("method.name", before) != before:
            earlier = [key for key in flat if key.startswith("method.")]
            flat |= {f"methods.{before}.{key.removeprefix('method.')}": flat.pop(key) for key in earlier}
        flat |= layer
    return flat


def chosen(flat: Flat) -> Flat:
    """One run's settings. `methods.NAME.*` holds that method's defaults for `method.*` and `train.*`."""
    own = f"methods.{method_name(flat)}."
    defaults = {key.removeprefix(own): value for key, value in flat.items() if key.startswith(own)}
    defaults = {key if key.startswith("train.") else f"method.{key}": value for key, value in defaults.items()}
    return defaults | {key: value for key, value in flat.items() if not key.startswith("methods.")}


def method_name(flat: Flat) -> object:
    return flat.get("method.name", "fbcc")
