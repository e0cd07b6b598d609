"""Formatting of counts and lists for messages."""

from collections.abc import Sequence
from datetime import timedelta

MAX_LISTED = 5


def format_count(count: float, noun: str) -> str:
    """Return a count with its noun, as in "1 class" and "2,000 classes"."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,.10g} {noun}{ending}"


def abbreviate_list(items: Sequence[object]) -> str:
    """List the first few items, as in "a, b, c, d, e and 3 more"."""
    listed = ", ".join(map(str, items[:MAX_LISTED]))
    omitted = len(items) - MAX_LISTED
    return f"{listed} and {omitted:,} more" if omitted > 0 else listed


def format_duration(seconds: float | None) -> str:
    return "-" if seconds is None else str(timedelta(seconds=round(seconds)))


def format_percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"
