"""Recovering the plan of a run, search or study of format 1 or 2, which stored none.

Such a folder holds its resolved settings, but not which of them came from a preset. So all of them are laid over
today's preset, and under the user's words and files. What it does not hold, such as a variant that never began, comes
from today's files.
"""

import csv
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from fbcc import storage
from fbcc.config import schema
from fbcc.config.keys import Flat, flatten
from fbcc.config.layers import apply_method_defaults, get_method_name
from fbcc.config.plan import Plan
from fbcc.migrations import workspaces
from fbcc.storage.records import Record

DISTILLATION = "method.weights.distillation"
FINE_TUNE = "teacher.fine_tune"
NON_SETTING_PREFIXES = ("the ", "objective", "limits", "space")
BLOCKS = ("space", "limits", "variants", "grid", "tuning", "published")
PRESET_IDENTIFIERS = ("data.name", "method.name")
"""The settings that stay as today's preset has them, so that naming another preset is still refused."""
EARLIER_DEFAULTS = {"data.score_copies": True, "vary_data": False, "methods.fbcc.assignment": "experts"}
LEGACY_DEFAULTS = {"data.copies": "exact", "data.train_on_test": True, "data.centre": False}
"""The values that settings from release 0.4 had in effect before it."""
BEFORE_RELEASE_5 = {"select.floor": False, "methods.temi.bottleneck": None}
"""The same for release 0.5. A floor would have a finished search train its winner again, with today's code."""


def upgrade_plan(record: Record, version: int) -> Record:
    """Upgrade the record in plan.json."""
    record = record | {"defaults": BEFORE_RELEASE_5 | record["defaults"]}
    if "is_legacy" in record:
        return record
    return record | {"is_legacy": True, "defaults": LEGACY_DEFAULTS | record["defaults"]}


class RecoveredPlan(Plan):
    grid_may_override_variants = True  # Those formats allowed it, and their work must be able to go on.

    def __init__(self, folder: Path):
        super().__init__(is_legacy=True)
        self.folder = folder
        self.version = storage.read_record(folder / "identity.json", lambda _, version: {"format": version})["format"]
        self.identity = _read_identity(folder)
        self.method = self.identity["method.name"]
        self.settings = {key: value for key, value in self.identity.items() if not key.startswith(NON_SETTING_PREFIXES)}
        self.settings["teacher.crop"] = True
        if self.method == "fbcc":
            self.settings["method.distillation_form"] = "paper"
        if self.version == 1:
            self.settings.setdefault("data.colours", "raw")  # The setting came later, with another default.
        self.report = read_report_rows(folder)
        self.defaults = self._read_experiment_settings() | EARLIER_DEFAULTS | LEGACY_DEFAULTS | BEFORE_RELEASE_5

    def get_base_layer(self, preset: str | None) -> Flat:
        today = self.load_preset(preset)
        shared = {key: value for key, value in self.settings.items() if not key.startswith(("method.", "train."))}
        method_defaults = self._read_searched_methods() | _to_method_defaults(self.settings)
        layer = shared | self._with_stored_values(today) | method_defaults
        if layer.get("method.name") == "frozen":  # No preset named it then: it followed from the teacher.
            del layer["method.name"]
        return layer

    def load_file(self, name: str, folder: Path, kind: str) -> dict[str, Any]:
        today = super().load_file(name, folder, kind)
        blocks = {key: today.pop(key) for key in BLOCKS if key in today}
        defaults = self._with_stored_values(flatten(today.pop("defaults", {})))
        settings = self._with_stored_values(flatten(today))
        if self.version == 1:  # Its files had no `defaults`, and overrode the base.
            settings, defaults = defaults | settings, {}
        if "space" in self.identity:
            dimensions = {key: self.identity[f"space.{key}"] for key in self.identity["space"]}
            blocks["space"] = {
                key: {old["kind"]: old["values"], "when": old["when"]} for key, old in dimensions.items()
            }
        if "variants" in blocks:
            blocks["variants"] = self._keep_stored_variants(blocks["variants"])
        return settings | self._read_experiment_settings() | {"defaults": defaults} | blocks

    def get_variant_layer(self, name: str) -> Flat:
        settings = self._variant_settings.get(name)
        return _to_method_defaults(settings) if settings and settings["method.name"] != self.method else {}

    def normalise(self, settings: Flat) -> Flat:
        """Spell out what the settings implied then. FBCC with a frozen teacher meant the method `frozen`."""
        applied = apply_method_defaults(settings)
        is_fbcc = get_method_name(applied) == "fbcc"
        distillation = schema.coerce(FieldInfo(annotation=float), DISTILLATION, applied.get(DISTILLATION, 1))
        if is_fbcc and not distillation:  # No student was frozen then.
            settings = {"method.anchors": False} | settings
        fine_tune = schema.coerce(FieldInfo(annotation=bool), FINE_TUNE, applied.get(FINE_TUNE, False))
        is_frozen = applied.get("teacher.pretrained") and not fine_tune
        if not (is_fbcc and is_frozen) or applied.get("method.assignment") == "heads":
            return settings
        others = {key: value for key, value in settings.items() if not key.startswith("method.")}
        return others | {"method.name": "frozen"}

    @cached_property
    def _variant_settings(self) -> dict[str, Flat]:
        """The settings of each variant that has begun, by name."""
        runs = {file.parent.parent: file.parent for file in self.folder.glob("*/seed-*/identity.json")}
        return {workspaces.read_variant(variant)["name"]: _read_identity(run) for variant, run in runs.items()}

    def _with_stored_values(self, layer: Flat) -> Flat:
        """Return one of today's layers, with the stored value of each setting."""
        stored = {key: value for key, value in self.settings.items() if key not in PRESET_IDENTIFIERS}
        if get_method_name(layer) != self.method:
            stored = {key: value for key, value in stored.items() if not key.startswith("method.")}
        return {key: stored.get(key, value) for key, value in layer.items()}

    def _read_searched_methods(self) -> Flat:
        """Return the defaults of every method that a search has tried."""
        defaults: Flat = {}
        if "method.name" in self.identity.get("space", ()):
            for file in self.folder.glob("runs/*/identity.json"):
                settings = _read_identity(file.parent)
                searched = set(self.identity["space"]) - {"method.name"}
                defaults |= _to_method_defaults({key: value for key, value in settings.items() if key not in searched})
        return defaults

    def _read_experiment_settings(self) -> Flat:
        """Return the settings of the search or study itself, as far as its folder shows them."""
        settings: Flat = {}
        if "objective" in self.identity:
            settings["objective"] = self.identity["objective"]
            if self.version == 1:
                settings["select.rounds"] = 1
            if self._has_ended() and (self.folder / "result.json").exists():
                settings["trials"] = len(storage.read_record(self.folder / "result.json")["trials"])
        if self.report:  # Its costs have no verdict.
            settings["metrics"] = list(dict.fromkeys(row["metric"] for row in self.report if row["verdict"]))
            if self._has_ended():
                settings["seeds"] = max(int(row["n"]) + int(row["failed"]) for row in self.report)
        return settings

    def _has_ended(self) -> bool:
        """Return whether the experiment finished. One whose extension was interrupted has not."""
        progress = self.folder / "progress.json"
        return not progress.exists() or storage.read_record(progress).get("complete", False)

    def _keep_stored_variants(self, today: dict[str, Any]) -> dict[str, Any]:
        """Keep those of today's variants that the study had. A stored name may end with a point of the grid."""
        names = [row["variant"] for row in self.report]
        names += [storage.read_record(file)["name"] for file in self.folder.glob("*/variant.json")]
        labels = {name.partition(" ")[0] for name in names}
        kept = {label: changes for label, changes in today.items() if label in labels} or today
        # No variant was a search then.
        return {
            label: {key: value for key, value in changes.items() if key != "search"} for label, changes in kept.items()
        }


def _read_identity(folder: Path) -> Flat:
    return storage.read_record(folder / "identity.json", workspaces.identity)


def _to_method_defaults(settings: Flat) -> Flat:
    """Return a run's `method.*` and `train.*` as the defaults of its method."""
    prefix = f"methods.{settings['method.name']}."
    method_settings = {key: value for key, value in settings.items() if key.startswith(("method.", "train."))}
    return {prefix + key.removeprefix("method."): value for key, value in method_settings.items()}


def read_report_rows(study: Path) -> list[dict[str, str]]:
    if not (study / "report.csv").exists():
        return []
    return list(csv.DictReader((study / "report.csv").read_text(encoding="utf-8-sig").splitlines()))
