"""An entry under `variants` in a study's file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat, flatten
from fbcc.config.reading import Source
from fbcc.experiments.spec import Spec, can_run, pop_prefixed
from fbcc.methods.registry import get_settings_classes
from fbcc.runs.streams import Streams


class Entry(NamedTuple):
    settings: Flat
    search: Source | None
    """The search whose winner the variant is to be."""
    grid: Flat
    is_optional: bool
    """Whether to leave the variant out on data that its method cannot take."""

    @classmethod
    def parse(cls, name: str, entry: Any) -> "Entry":
        if not isinstance(entry or {}, Mapping):
            raise BadInput(f"the variant {name} must hold `setting: value` entries")
        given = dict(entry or {})
        search = given.pop("search", None)
        is_optional = schema.coerce(FieldInfo(annotation=bool), "optional", given.pop("optional", False))
        settings = flatten(given)
        grid = pop_prefixed(settings, "grid")
        return cls(settings, search if search is None or isinstance(search, dict) else str(search), grid, is_optional)

    def can_run(self, study: Spec, streams: Streams) -> bool:
        """Return whether its method takes the study's data. Only the name counts, so any other fault is reported."""
        method = self.settings.get("method.name", study.base.method.name)
        return method not in get_settings_classes() or can_run({"method.name": method}, study, streams)
