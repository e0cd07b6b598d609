"""The figures that a study quotes from a paper, beside its own."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic.fields import FieldInfo

from fbcc.config import schema

Published = dict[str, dict[str, float]]
"""Figures by variant and metric, as fractions."""


def find_published(by_preset: Mapping[str, Any], preset: str | None, dataset: str | None) -> Published:
    """Return the figures for the preset whose benchmark the study runs, or else for a column such as CIFAR-10."""
    named_alike = [name for name in by_preset if dataset and _simplify(name) == _simplify(f"paper-{dataset}")]
    by_variant: Any = next((by_preset[name] for name in [str(preset), *named_alike] if name in by_preset), {})
    figures = schema.coerce(FieldInfo(annotation=Published), "published", by_variant)
    return {name: {metric: percent / 100 for metric, percent in row.items()} for name, row in figures.items()}


def _simplify(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
