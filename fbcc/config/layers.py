"""Settings come in layers: a preset's base, the preset, a search or study's file, and the user's overrides."""

from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.keys import Flat, flatten
from fbcc.config.reading import Source, UserFile, find_shipped_file, read_file, read_user_file

PRESETS = Path(__file__).parents[1] / "presets"


def load_preset(source: str) -> Flat:
    """Return the settings of a preset or file, merged over those of its `base`."""
    preset, files = resolve_base_chain(source)
    return merge_layers(load_shipped_preset(preset), *(file.content for file in files))


def resolve_base_chain(source: Source | None, beside: Path = Path()) -> tuple[str | None, list[UserFile]]:
    """Follow `base` through the user's files. Return the preset that the chain ends at, and the files, lowest first."""
    files: list[UserFile] = []
    while source is not None and (file := read_user_file(source, PRESETS, "run", beside)):
        if any((file.folder, file.raw_bytes) == (other.folder, other.raw_bytes) for other in files):
            raise BadInput(f"{file.folder / file.name} is its own base")
        base = file.content.pop("base", None)
        source = base if base is None or isinstance(base, dict) else str(base)
        beside = file.folder
        files.insert(0, file._replace(content=flatten(file.content)))
    assert not isinstance(source, dict)
    return source, files


def load_shipped_preset(name: str | None) -> Flat:
    if name is None:
        return {}
    settings = flatten(read_file(find_shipped_file(name, PRESETS, "preset")))
    return merge_layers(load_shipped_preset(settings.pop("base", None)), settings)


def merge_layers(*layers: Flat) -> Flat:
    """Merge layers of settings, of which later ones win.

    A layer that names another method moves the earlier `method.*` settings to `methods.NAME.*`.
    """
    merged: Flat = {}
    for layer in layers:
        method = get_method_name(merged)
        if layer.get("method.name", method) != method:
            for key in [key for key in merged if key.startswith("method.")]:
                merged[f"methods.{method}.{key.removeprefix('method.')}"] = merged.pop(key)
        merged |= layer
    return merged


def apply_method_defaults(flat: Flat) -> Flat:
    """Return one run's settings: its method's `methods.NAME.*` become the defaults for `method.*` and `train.*`.

    A plug-in that extends another method starts from that one's.
    """

    def get_defaults(method: object) -> Flat:
        prefix = f"methods.{method}."
        return {key.removeprefix(prefix): value for key, value in flat.items() if key.startswith(prefix)}

    defaults: Flat = {}
    for base, names in list_base_methods(get_method_name(flat)).items():
        defaults |= {key: value for key, value in get_defaults(base).items() if key.split(".")[0] in {*names, "train"}}
    defaults |= get_defaults(get_method_name(flat))
    defaults = {key if key.startswith("train.") else f"method.{key}": value for key, value in defaults.items()}
    return defaults | {key: value for key, value in flat.items() if not key.startswith("methods.")}


def get_method_name(flat: Flat) -> object:
    return flat.get("method.name", "fbcc")


def list_base_methods(name: object) -> dict[str, frozenset[str]]:
    """Return the methods that a plug-in method extends, each with the settings that it inherits from that one."""
    method = plugins.get_definitions("method").get(str(name))
    return method.Settings.inherited if method else {}
