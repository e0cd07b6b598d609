"""Which folder holds each variant's runs. A variant's name changes when the study gains an axis, and its runs stay."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fbcc import storage
from fbcc.experiments.seed_results import SeedResults
from fbcc.runs.workspace import walk
from fbcc.runs.workspace.walk import StoredRun

from .spec import Study, Variant


@dataclass(frozen=True)
class EarlierRuns(SeedResults):
    """Finished runs that the study no longer asks for."""

    variant: str
    folder: str
    has_left: bool
    """Whether the study no longer has their variant at all."""
    was_winner: bool
    """Whether they are of a search that has since grown, and found another winner."""

    @property
    def name(self) -> str:
        return f"{self.variant} (an earlier winner)" if self.was_winner else self.variant


def assign(columns: Sequence[Study], home: Path) -> dict[str, str]:
    """Give each variant the folder under its full name, else one whose runs have its key, else a new one."""
    variants = [variant for study in columns for variant in study.variants]
    folders = {variant.full_name: _name_folder(variant) for variant in variants}
    begun = _group_runs_by_folder(home)
    free = [folder for folder in begun if folder not in folders.values()]
    for variant in variants:
        if folders[variant.full_name] in begun:
            continue
        if match := next((folder for folder in free if _is_run_of(variant, begun[folder][0])), None):
            folders[variant.full_name] = match
            free.remove(match)
    return folders


def record_names(folders: dict[str, str], home: Path) -> None:
    for name, folder in folders.items():
        storage.write_record(home / folder / "variant.json", {"name": name})


def find_earlier_runs(columns: Sequence[Study], folders: dict[str, str], home: Path) -> list[EarlierRuns]:
    seeds = {folders[variant.full_name]: study.seeds for study in columns for variant in study.variants}
    earlier, tuned = [], {variant.full_name for study in columns for variant in study.variants if variant.search}
    for folder, runs in _group_runs_by_folder(home).items():
        asked_for = seeds.get(folder, [])
        results = [run.read_result() for run in runs if run.is_finished]
        dropped = {result["config"]["seed"]: result for result in results if result["config"]["seed"] not in asked_for}
        was_winner = runs[0].variant in tuned and not asked_for
        if dropped:
            earlier.append(EarlierRuns(dropped, {}, str(runs[0].variant), folder, not asked_for, was_winner))
    return earlier


def _group_runs_by_folder(home: Path) -> dict[str, list[StoredRun]]:
    runs: dict[str, list[StoredRun]] = {}
    for run in walk.list_runs(home):
        runs.setdefault(run.folder.parent.name, []).append(run)
    return runs


def _name_folder(variant: Variant) -> str:
    """Name a folder. Its digest parts names that differ only in punctuation, and the winners of a search that grew."""
    name = variant.full_name
    with_winner = f"{name} {sorted(variant.chosen.items())}" if variant.search else name
    digest = hashlib.sha256(with_winner.encode(errors="replace")).hexdigest()[:6]
    return re.sub(r"[^\w=.]+", "-", name, flags=re.ASCII).strip("-.")[:60] + "_" + digest


def _is_run_of(variant: Variant, run: StoredRun) -> bool:
    return not variant.key.list_changes(run.folder, across_seeds=True)
