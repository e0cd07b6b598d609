"""A study's data sets. Each is a column with a reference of its own, so no verdict or main effect can cross two."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, did_you_mean, flatten
from fbcc.experiments.spec import pop_prefixed
from fbcc.runs.archive import Archive

from .grid import name_cell
from .spec import Study, Variant

IDENTIFIERS = ("data.name", "data.path")
"""The settings that say which data set a run has. The others of `data.*` only say how it is cut."""
SHARED = ("name", "scale.", "tracking.", "plugins", "tuned_on", "search")
"""The settings that are the same for all columns."""


def read_block(in_file: Mapping[str, Any], overrides: Flat, tuned_on: str | None) -> dict[str, Flat]:
    """Return each column's settings, and take its words out of `overrides`. A lone value is a `data.path`."""
    columns = {name: _flatten_column(entry) for name, entry in in_file.items()}
    for key, value in pop_prefixed(overrides, "datasets").items():
        known = [name for name in columns if f"{key}.".startswith(f"{name}.")]
        name = max(known, key=len, default=key.partition(".")[0])
        columns.setdefault(name, {})[key[len(name) + 1 :] or "data.path"] = value
    for name, settings in columns.items():
        if shared := [key for key in settings if key.startswith(SHARED)]:
            raise BadInput(f"in the data set {name}: {shared[0]} is the same for all; set it at the top of the file")
    if tuned_on is not None and tuned_on not in columns:
        raise BadInput(f"tuned_on={tuned_on} is none of the `datasets`.{did_you_mean(tuned_on, columns)}")
    return columns


def _flatten_column(entry: Any) -> Flat:
    if not isinstance(entry or {}, Mapping):
        return {"data.path": entry}
    settings = dict(entry or {})
    variants = {"variants": settings.pop("variants")} if "variants" in settings else {}  # Their names may hold dots.
    return flatten(settings) | variants


def name_column(study: Study, dataset: str) -> Study:
    variants = [replace(variant, full_name=f"{variant.full_name} on {dataset}") for variant in study.variants]
    return replace(study, dataset=dataset, has_own_base=True, variants=variants)


def split_by_data_set(study: Study) -> list[Study]:
    """Return the study itself, or a column for each data set that its grid or its variants name."""
    by_data: dict[tuple[Any, ...], list[Variant]] = {}
    axes = {key: levels for key, levels in study.factors.items() if key in IDENTIFIERS}
    for variant in sorted(study.variants, key=lambda variant: [axes[key].index(variant.levels[key]) for key in axes]):
        data = variant.config.data
        by_data.setdefault(tuple(data.paths) or (data.name,), []).append(_drop_identifiers(variant))
    if len(by_data) == 1:
        return [study]
    names = [", ".join(getattr(source, "name", source) for source in sources) for sources in by_data]
    if len(set(names)) < len(names):
        names = [", ".join(map(str, sources)) for sources in by_data]
    reference = name_row(study.variants[0])
    factors = {key: levels for key, levels in study.factors.items() if key not in IDENTIFIERS}
    rows = {variant.name: name_row(variant) for variant in study.variants}
    tables = {title: [rows.get(name, name) for name in names] for title, names in study.tables.items()}
    columns = []
    for name, variants in zip(names, by_data.values(), strict=True):
        ordered = sorted(variants, key=lambda variant: variant.name != reference)
        present = {
            key: [level for level in levels if any(variant.levels[key] == level for variant in variants)]
            for key, levels in factors.items()
        }
        dataset = f"{study.dataset}, {name}" if study.dataset else name
        columns.append(replace(study, dataset=dataset, variants=ordered, factors=present, tables=tables, published={}))
    return columns


def name_row(variant: Variant) -> str:
    """Return a variant's name without the data set that a grid gives it."""
    return _drop_identifiers(variant).name


def _drop_identifiers(variant: Variant) -> Variant:
    point = {key: value for key, value in variant.point.items() if key not in IDENTIFIERS}
    levels = {key: level for key, level in variant.levels.items() if key not in IDENTIFIERS}
    return replace(variant, name=name_cell(variant.entry, point) or "base", point=point, levels=levels)


def make_repeat_file(columns: Sequence[Study], archive: Archive) -> dict[str, Any]:
    files = {study.dataset: study.make_repeat_file(archive) for study in columns}
    names = {variant.name for study in columns for variant in study.variants}
    tables = {title: [row for row in rows if row in names] for title, rows in merge_tables(columns).items()}
    shared: dict[str, Any] = {"tables": tables} if tables else {}
    if None in files:
        return files[None] | shared
    for file in files.values():
        shared |= {key: file.pop(key) for key in list(file) if key.startswith(SHARED)}
    return shared | {"datasets": files}


def merge_tables(columns: Sequence[Study]) -> dict[str, list[str]]:
    """Return the rows of each table, which some columns may lack."""
    return {
        title: list(dict.fromkeys(name for study in columns for name in study.tables[title]))
        for title in columns[0].tables
    }
