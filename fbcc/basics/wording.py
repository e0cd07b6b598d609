"""Counts and lists, as messages word them."""

from collections.abc import Sequence

MOST_NAMED = 5


def so_many(count: float, noun: str) -> str:
    """As in "1 class" and "2,000 classes"."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,.10g} {noun}{ending}"


def some_of(things: Sequence[object]) -> str:
    more = len(things) - MOST_NAMED
    return ", ".join(map(str, things[:MOST_NAMED])) + (f" and {more:,} more" if more > 0 else "")
