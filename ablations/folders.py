"""Which folder holds each variant's runs. A variant's name changes when the study gains an axis, and its runs stay."""

import hashlib
import re
from pathlib import Path

from fbcc import storage
from fbcc.config.keys import differences
from fbcc.groups.group import Seeds
from fbcc.runs import identity
from fbcc.runs.identity import IDENTITY
from fbcc.workspace.listing import variant_in

from .spec import Study, Variant


def assign(study: Study, home: Path) -> dict[str, str]:
    """By variant name: the folder under that name, else one whose runs have its settings, else a new one."""
    free = {folder.name: folder for folder in _variant_folders(home)}
    found = {variant.name: _named(variant.name) for variant in study.variants}
    unplaced = [variant for variant in study.variants if not free.pop(found[variant.name], None)]
    for variant in unplaced:
        if match := next((name for name, folder in free.items() if _holds(folder, variant)), None):
            found[variant.name] = free.pop(match).name
    return found


def record_names(folders: dict[str, str], home: Path) -> None:
    for name, folder in folders.items():
        storage.write_record(home / folder / "variant.json", {"name": name})


def earlier_runs(study: Study, folders: dict[str, str], home: Path) -> list[tuple[str, Seeds]]:
    """The finished runs of variants and seeds that the study has since dropped."""
    found = []
    for folder in _variant_folders(home):
        asked_for = study.seeds if folder.name in folders.values() else []
        stored = [storage.read_record(file) for file in folder.glob("seed-*/result.json")]
        if others := {seed: each for each in stored if (seed := each["config"]["seed"]) not in asked_for}:
            found.append((variant_in(folder), Seeds(others, {})))
    return found


def _variant_folders(home: Path) -> list[Path]:
    return sorted({file.parent.parent for file in home.glob(f"*/seed-*/{IDENTITY}")}, key=str)


def _named(name: str) -> str:
    """Names are free text; the digest keeps two that differ only in punctuation apart."""
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return re.sub(r"[^\w=.]+", "-", name, flags=re.ASCII).strip("-.")[:60] + "_" + digest


def _holds(folder: Path, variant: Variant) -> bool:
    before = identity.stored(next(iter(folder.glob(f"seed-*/{IDENTITY}"))).parent)
    now = variant.config.outcome_settings() | variant.config.contents()
    return not differences(before, now | {"seed": before["seed"]})
