"""Typed sections of settings, and checking dotted keys against them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.keys import Flat, did_you_mean, flatten, make_value_error, nest, require_known


def _validate_folder_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)  # So that a name resumes however its accents were typed.
    unmarked = "".join(letter for letter in name if not unicodedata.category(letter).startswith("M"))
    if not re.fullmatch(r"\w[\w .=+,-]*", unmarked) or len(name.encode()) > 200:
        raise ValueError("a name becomes a folder: use up to 200 letters, digits, spaces and - _ . = + ,")
    return name


Name = Annotated[str, AfterValidator(_validate_folder_name)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A group of settings. The string under a field is its entry in docs/settings.md."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def flat(self) -> Flat:
        return flatten(self.model_dump(mode="json"))

    @classmethod
    def get_plugin_fields(cls) -> Flat:
        """Return the pydantic fields that plug-ins add to this section."""
        return {}

    def prefix_settings(self, task: int) -> Flat:
        """Return the settings that have mattered by the end of `task`. Runs that agree on these share that prefix.

        Every setting matters from task 1, unless a section overrides this to say otherwise.
        """
        flat = self.flat()
        for name, value in self:
            if isinstance(value, Section):
                flat = {key: kept for key, kept in flat.items() if not key.startswith(f"{name}.")}
                flat |= flatten(value.prefix_settings(task), f"{name}.")
        return flat


S = TypeVar("S", bound=Section)


@dataclass(frozen=True, eq=False)
class OneOf:
    """An annotation for a section whose `name` decides which settings it has. The first section is the default."""

    sections: Callable[[], Mapping[str, type[Section]]]
    """A function that returns the sections by name. It is called each time, because plug-ins add to them."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(self._validate).__get_pydantic_core_schema__(source, handler)

    def _validate(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        sections = self.sections()
        name = require_among(str(value.get("name", next(iter(sections)))), sections)
        for key in sorted(flatten(value).keys() - fields(sections[name]).keys()):
            if owners := [other for other, section in sections.items() if key in fields(section)]:
                raise ValueError(f"{key} is a setting of {', '.join(owners)}, not of {name}")
        return sections[name].model_validate(value)


def require_among(name: str, known: Collection[str]) -> str:
    """Return `name` if it is known. Otherwise raise ValueError, as pydantic expects of a validator."""
    if name not in known:
        raise ValueError(
            f"there is no {name!r}.{did_you_mean(name, known)} Choose from: {', '.join(known)}; "
            "or name the file that defines it in `plugins`"
        )
    return name


@plugins.cache_until_registry_changes
def fields(schema: type[Section], prefix: str = "") -> Flat:
    """Return the pydantic field of every setting that `schema` can have. The result is cached, so do not change it."""
    by_key = {prefix + name: field for name, field in schema.get_plugin_fields().items()}
    for name, field in schema.model_fields.items():
        if not (isinstance(field.annotation, type) and issubclass(field.annotation, Section)):
            by_key[prefix + name] = field
            continue
        one_of = next((marker for marker in field.metadata if isinstance(marker, OneOf)), None)
        for section in one_of.sections().values() if one_of else [field.annotation]:
            for key, inner in fields(section, f"{prefix}{name}.").items():
                first = by_key.setdefault(key, inner)
                if first.annotation != inner.annotation:  # A setting in two sections takes either type.
                    by_key[key] = FieldInfo(annotation=first.rebuild_annotation() | inner.rebuild_annotation())
    return by_key


@plugins.cache_until_registry_changes
def defaults(schema: type[Section], prefix: str = "") -> Flat:
    """Return the default of every setting, in JSON's types. The result is cached, so do not change it."""
    return flatten(schema.model_construct().model_dump(mode="json"), prefix)


def validate(schema: type[S], flat: Mapping[str, Any]) -> S:
    """Build `schema`, or raise BadInput naming the setting at fault."""
    known = fields(schema)
    require_known(flat, known)
    try:
        return schema.model_validate(nest({key: _expand_exponents(known[key], value) for key, value in flat.items()}))
    except ValidationError as error:
        problems = error.errors()
        location = ".".join(map(str, problems[0]["loc"]))
        key = next((key for key in flat if f"{location}.".startswith(f"{key}.")), None)
        if key is None:
            message = problems[0]["msg"].removeprefix("Value error, ")
            raise BadInput(f"{location}: {message}" if location else message) from error
        # A setting with several permitted types fails once for each.
        key_problems = [problem for problem in problems if ".".join(map(str, problem["loc"])).startswith(key)]
        raise make_value_error(key, flat[key], [problem["msg"] for problem in key_problems]) from error


def coerce(field: FieldInfo, key: str, value: Any) -> Any:
    """Convert `value` to the type of one setting, in JSON's types: "3" becomes 3."""
    adapter = _make_adapter(field)
    try:
        return adapter.dump_python(adapter.validate_python(_expand_exponents(field, value)), mode="json")
    except ValidationError as error:
        raise make_value_error(key, value, [error.errors()[0]["msg"]]) from error


def _make_adapter(field: FieldInfo) -> TypeAdapter[Any]:
    return TypeAdapter(field.rebuild_annotation(), config=ConfigDict(allow_inf_nan=False))


def _expand_exponents(field: FieldInfo, value: Any) -> Any:
    """Turn `1e2` into 100, because pydantic does not take it for a whole number. Where text is valid, it stays."""
    if (numbers := _parse_exponents(value)) == value:
        return value
    try:
        _make_adapter(field).validate_python(value)
    except ValidationError:
        return numbers
    return value


def _parse_exponents(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_parse_exponents, value))
    has_exponent = isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]*)?[eE]\+?[0-9]+", value)
    return float(value) if has_exponent else value


def split(flat: Flat, schema: type[Section]) -> tuple[Flat, Flat]:
    """Return the settings that belong to `schema`, and the rest."""
    known = fields(schema)
    inside = {key: value for key, value in flat.items() if key in known}
    outside = {key: value for key, value in flat.items() if key not in known}
    return inside, outside
