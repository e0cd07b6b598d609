"""Refusing a misspelt setting at once. The full check must import torch, which takes seconds."""

from pathlib import Path

from fbcc.config.schema import Flat, require_known

LISTED = Path(__file__).with_name("settings.txt")
"""A run's settings, one on each line. `python docs/settings.py --names` prints them, and a test compares the two."""


def refuse_misspelt(source: str | None, given: Flat, has_own: bool = False) -> None:
    """A plug-in may add settings, and a user's file may name one. A search or study `has_own` settings too."""
    if "plugins" in given or (source and Path(source).exists()):
        return
    known = LISTED.read_text().split()
    sections = tuple({name.partition(".")[0] + "." for name in known if "." in name})
    require_known(
        [key for key in given if not key.startswith("methods.") and (key.startswith(sections) or not has_own)], known
    )
