"""Holding training still at a chosen point, so that a fault lands there however slow or fast the machine is."""

import json
from pathlib import Path

PLUGIN = Path(__file__).with_name("gated_loss.py")


def gated(plugin=PLUGIN):
    """The settings of a run that obeys a gate."""
    return [f"plugins=[{plugin}]", "method.weights.gated=1"]


class Gate:
    """A folder that the plug-in reads before each step. A process finds it through `variables`."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.variables = {"GATE": str(folder)}
        self.open()

    def close_at(self, pattern):
        """Allow no further step once a stored file matches `pattern`."""
        self.pattern = str(pattern)
        draft = self.folder / "draft"
        draft.write_text(self.pattern)
        draft.replace(self.folder / "closed-at")

    def open(self):
        self.close_at("")

    def held(self):
        """What a process that has stopped at the present pattern says of itself, or None if none has."""
        reports = (json.loads(file.read_text()) for file in self.folder.glob("*.json"))
        return next((report for report in reports if report["pattern"] == self.pattern), None)
