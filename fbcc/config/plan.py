"""The plan of a run, search or study: every setting that fbcc supplied, as it was when the work began.

A command's settings are the user's words and files, laid over fbcc's presets, shipped files and defaults. Those three
are read through a plan, which remembers them. Resumed work reads them from its stored plan, so a release may change
them freely. The user's part is read afresh each time, so a change there is still noticed.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from fbcc.config.keys import Flat
from fbcc.config.layers import load_shipped_preset
from fbcc.config.reading import find_shipped_file, read_file


@dataclass
class Plan:
    grid_may_override_variants: ClassVar[bool] = False
    """Whether a study's grid may replace a variant's setting with a warning. Otherwise the study is refused."""

    presets: dict[str, Flat] = field(default_factory=dict)
    """The shipped presets that were read, by name, each merged over its base."""
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The shipped searches or studies that were read, by name."""
    defaults: Flat = field(default_factory=dict)
    is_legacy: bool = False
    """Whether the work began before release 0.4. It then keeps its images as they were, and no ledger screens them."""

    def load_preset(self, name: str | None) -> Flat:
        if name is None:
            return {}
        if name not in self.presets:
            self.presets[name] = load_shipped_preset(name)
        return self.presets[name]

    def load_file(self, name: str, folder: Path, kind: str) -> dict[str, Any]:
        if name not in self.files:
            self.files[name] = read_file(find_shipped_file(name, folder, kind))
        return deepcopy(self.files[name])

    def find_changed_defaults(self, current: Flat) -> Flat:
        """Return the planned value of each default that has changed since. A new setting's default joins the plan."""
        self.defaults = current | self.defaults
        return {key: self.defaults[key] for key, value in current.items() if self.defaults[key] != value}

    def get_base_layer(self, preset: str | None) -> Flat:
        """Return the settings that lie under the user's files and overrides."""
        return self.load_preset(preset)

    def get_variant_layer(self, name: str) -> Flat:
        """Return the settings that lie under the changes of a study's variant. A subclass may have some."""
        return {}

    def normalise(self, settings: Flat) -> Flat:
        """Return the merged layers as the settings to validate. A subclass may rewrite them."""
        return settings
