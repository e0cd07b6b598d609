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
from fbcc.config.layers import shipped_preset
from fbcc.config.reading import read_file, shipped_file


@dataclass
class Plan:
    is_recovered: ClassVar[bool] = False
    """From the folder of an earlier format, whose work must go on even where today's would be refused."""

    presets: dict[str, Flat] = field(default_factory=dict)
    """By name, each with its base resolved."""
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Shipped searches or studies, by name."""
    defaults: Flat = field(default_factory=dict)

    def preset(self, name: str | None) -> Flat:
        if name is None:
            return {}
        if name not in self.presets:
            self.presets[name] = shipped_preset(name)
        return self.presets[name]

    def file(self, name: str, folder: Path, kind: str) -> dict[str, Any]:
        if name not in self.files:
            self.files[name] = read_file(shipped_file(name, folder, kind))
        return deepcopy(self.files[name])

    def changed_defaults(self, today: Flat) -> Flat:
        """The planned value of each default that has changed since. A new setting keeps today's."""
        self.defaults = today | self.defaults
        return {key: self.defaults[key] for key, value in today.items() if self.defaults[key] != value}

    # A plan that was recovered from an older folder overrides the rest.

    def base(self, preset: str | None) -> Flat:
        """The layer under the user's files."""
        return self.preset(preset)

    def variant(self, name: str) -> Flat:
        """The layer under the changes of a study's variant."""
        return {}

    def translated(self, written: Flat) -> Flat:
        """All the layers together, as this release spells them."""
        return written
