"""Typed sections of settings, and checking dotted keys against them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten, nearest, nest, require_known, wrong_value


def _folder_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)  # So that a name resumes however its accents were typed.
    unmarked = "".join(letter for letter in name if not unicodedata.category(letter).startswith("M"))
    if not re.fullmatch(r"\w[\w .=+,-]*", unmarked) or len(name.encode()) > 200:
        raise ValueError("a name becomes a folder: use up to 200 letters, digits, spaces and - _ . = + ,")
    return name


Name = Annotated[str, AfterValidator(_folder_name)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A group of settings. The string under a field is its entry in docs/settings.md."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def flat(self) -> Flat:
        return flatten(self.model_dump(mode="json"))

    @classmethod
    def plugged_in(cls) -> Flat:
        """The pydantic fields that plug-ins add to this section."""
        return {}

    def through(self, task: int) -> Flat:
        """The settings as far as they have mattered by the end of `task`. Runs that agree on these share that prefix.

        Every setting matters from task 1, unless a section overrides this to say otherwise.
        """
        flat = self.flat()
        for name, value in self:
            if isinstance(value, Section):
                flat = {key: kept for key, kept in flat.items() if not key.startswith(f"{name}.")}
                flat |= flatten(value.through(task), f"{name}.")
        return flat


S = TypeVar("S", bound=Section)


@dataclass(frozen=True, eq=False)
class OneOf:
    """Annotates a section whose `name` decides which settings it has. The first is the default."""

    sections: Callable[[], Mapping[str, type[Section]]]
    """Asked each time, because plug-ins add to them."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(self._choose).__get_pydantic_core_schema__(source, handler)

    def _choose(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        sections = self.sections()
        name = require_among(str(given.get("name", next(iter(sections)))), sections)
        for key in sorted(flatten(given).keys() - fields(sections[name]).keys()):
            if owners := [other for other, section in sections.items() if key in fields(section)]:
                raise ValueError(f"{key} is a setting of {', '.join(owners)}, not of {name}")
        return sections[name].model_validate(given)


def require_among(name: str, known: Collection[str]) -> str:
    """For a validator."""
    if name not in known:
        raise ValueError(
            f"there is no {name!r}.{nearest(name, known)} Choose from: {', '.join(known)}; "
            "or name the file that defines it in `plugins`"
        )
    return name


def fields(schema: type[Section], prefix: str = "") -> Flat:
    """The pydantic field of every setting that `schema` can have. One that two sections have takes either type."""
    by_key = {prefix + name: field for name, field in schema.plugged_in().items()}
    for name, field in schema.model_fields.items():
        if not (isinstance(field.annotation, type) and issubclass(field.annotation, Section)):
            by_key[prefix + name] = field
            continue
        choices = [
            section for mark in field.metadata if isinstance(mark, OneOf) for section in mark.sections().values()
        ]
        for section in choices or [field.annotation]:
            for key, inner in fields(section, f"{prefix}{name}.").items():
                first = by_key.setdefault(key, inner)
                if first.annotation != inner.annotation:
                    by_key[key] = FieldInfo(annotation=first.rebuild_annotation() | inner.rebuild_annotation())
    return by_key


def defaults(schema: type[Section], prefix: str = "") -> Flat:
    """The default of every setting, in plain form."""
    return flatten(schema.model_construct().model_dump(mode="json"), prefix)


def validate(schema: type[S], flat: Mapping[str, Any]) -> S:
    """Build `schema`, or raise BadInput naming the setting at fault."""
    known = fields(schema)
    require_known(flat, known)
    try:
        return schema.model_validate(nest({key: _spelled_out(known[key], value) for key, value in flat.items()}))
    except ValidationError as error:
        problems = error.errors()
        place = ".".join(map(str, problems[0]["loc"]))
        key = next((key for key in flat if f"{place}.".startswith(f"{key}.")), None)
        if key is None:
            message = problems[0]["msg"].removeprefix("Value error, ")
            raise BadInput(f"{place}: {message}" if place else message) from error
        # A setting with several permitted types fails once for each.
        about_key = [problem for problem in problems if ".".join(map(str, problem["loc"])).startswith(key)]
        raise wrong_value(key, flat[key], [problem["msg"] for problem in about_key]) from error


def typed(field: FieldInfo, key: str, value: Any) -> Any:
    """`value` as one setting's own type, in plain form: "3" becomes 3."""
    adapter = _adapter(field)
    try:
        return adapter.dump_python(adapter.validate_python(_spelled_out(field, value)), mode="json")
    except ValidationError as error:
        raise wrong_value(key, value, [error.errors()[0]["msg"]]) from error


def _adapter(field: FieldInfo) -> TypeAdapter[Any]:
    return TypeAdapter(field.rebuild_annotation(), config=ConfigDict(allow_inf_nan=False))


def _spelled_out(field: FieldInfo, value: Any) -> Any:
    """With 100 for `1e2`, which pydantic does not take for a whole number. Where it is valid text, it stays."""
    if (numbers := _without_exponents(value)) == value:
        return value
    try:
        _adapter(field).validate_python(value)
    except ValidationError:
        return numbers
    return value


def _without_exponents(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_exponents, value))
    has_exponent = isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]*)?[eE]\+?[0-9]+", value)
    return float(value) if has_exponent else value


def split(flat: Flat, schema: type[Section]) -> tuple[Flat, Flat]:
    """The settings that belong to `schema`, and the rest."""
    own = {key: value for key, value in flat.items() if key in fields(schema)}
    return own, {key: value for key, value in flat.items() if key not in own}
