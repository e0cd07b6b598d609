"""Refusing a misspelt setting or a wrong value at once. The full check must import torch, which takes seconds."""

import json
from pathlib import Path
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from fbcc.config.keys import Flat, require_known, wrong_value

TYPES = Path(__file__).with_name("settings.json")
"""Each setting of a run, with the pydantic core schema of every type that a method gives it.

`python docs/settings.py --types` prints it, and a test compares the two.
"""


def refuse_faults(source: str | None, given: Flat, has_own: bool = False) -> None:
    """A plug-in may add settings, and a user's file may name one. A search or study `has_own` settings too."""
    if "plugins" in given or (source and Path(source).is_file()):
        return
    known = json.loads(TYPES.read_text())
    sections = tuple({name.partition(".")[0] + "." for name in known if "." in name})
    require_known(
        [key for key in given if not key.startswith("methods.") and (key.startswith(sections) or not has_own)], known
    )
    for key, value in given.items():
        faults = [_faults(schema, value) for schema in known.get(key, [])]
        if faults and all(faults):
            raise wrong_value(key, value, (reason for reasons in faults for reason in reasons))


def _faults(schema: Any, value: Any) -> list[str]:
    try:
        SchemaValidator(schema, {"allow_inf_nan": False}).validate_python(value)
    except ValidationError as error:
        return [problem["msg"] for problem in error.errors()]
    return []
