"""Settings come in layers: a preset's base, the preset, a search or study's file, and the user's overrides."""

import re
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten
from fbcc.config.reading import locate, read_file

PRESETS = Path(__file__).parents[1] / "presets"


RENAMED = {1: {"photos": "photos-resnet50"}}
"""By format: the presets that have changed since, and the names under which they are kept as they were."""
DEFAULTS = {1: {"data.colours": "raw"}}
"""By format: the settings that came later, with the values that do as it did."""


def preset_settings(
    source: str, beside: Path = Path(), version: int | None = None, chain: tuple[Path, ...] = ()
) -> Flat:
    """What a preset or file sets, over whatever its `base` sets, for work that began in the format `version`."""
    source = RENAMED.get(version or 0, {}).get(source, source)
    path = locate(source, PRESETS, "preset", beside).resolve()
    if path in chain:
        raise BadInput(f"{path} is its own base")
    own = flatten(read_file(path))
    base = own.pop("base", None)
    if base is None:
        return DEFAULTS.get(version or 0, {}) | own
    return layered(preset_settings(str(base), path.parent, version, (*chain, path)), own)


def layered(*layers: Flat) -> Flat:
    """Later layers win. One that names another method sets the earlier `method.*` aside, under `methods.NAME.*`."""
    flat: Flat = {}
    for layer in layers:
        if layer.get("method.name", before := _method_name(flat)) != before:
            aside = {
                re.sub(r"^method\.", f"methods.{before}.", k): v for k, v in flat.items() if k.startswith("method.")
            }
            flat = {key: value for key, value in flat.items() if not key.startswith("method.")} | aside
        flat = flat | layer
    return flat


def chosen(flat: Flat) -> Flat:
    """One run's settings. `methods.NAME.*` holds that method's defaults for `method.*` and `train.*`."""
    own = f"methods.{_method_name(flat)}."
    defaults = {key.removeprefix(own): value for key, value in flat.items() if key.startswith(own)}
    defaults = {key if key.startswith("train.") else f"method.{key}": value for key, value in defaults.items()}
    return defaults | {key: value for key, value in flat.items() if not key.startswith("methods.")}


def _method_name(flat: Flat) -> object:
    return flat.get("method.name", "fbcc")
