"""The ranges at whose edge a search's best trials lie. Better settings may then lie beyond them."""

import math
from contextlib import suppress
from typing import Literal, NamedTuple

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat
from fbcc.runs.announcing import amend_command

from .importance import MIN_TRIALS
from .space import Dimension
from .spec import Search
from .trials import Trial, rank_trials

LEADERS = 3
EDGE_SHARE = 0.15
"""The part of a range, at either end, that counts as its edge."""

End = Literal["lower", "upper"]


class Edge(NamedTuple):
    setting: str
    end: End
    wider: list[float]
    """A range that goes further at that end."""


def find_edges(search: Search, trials: list[Trial]) -> list[Edge]:
    """Return each edge that holds all the best trials, though not all the others, and that can move."""
    scored = [trial for trial in search.list_contenders(trials) if trial.state in ("complete", "pruned")]
    leaders = rank_trials(scored, search.objectives)[:LEADERS]
    if len(scored) < MIN_TRIALS or len(leaders) < LEADERS:
        return []
    edges = []
    for dimension in search.space.dimensions.values():
        for end in ("lower", "upper") if dimension.kind != "choices" else ():
            holds_leaders = all(_is_at_edge(trial, dimension, end) for trial in leaders)
            stands_out = holds_leaders and not all(_is_at_edge(trial, dimension, end) for trial in scored)
            if stands_out and (wider := _widen(search, leaders[0], dimension, end)):
                edges.append(Edge(dimension.key, end, wider))
    return edges


def describe_edges(edges: list[Edge]) -> list[str]:
    return [
        f"The {LEADERS} best trials lie at the {edge.end} edge of the range of {edge.setting}, "
        "so a better value may lie beyond it."
        for edge in edges
    ]


def widen_command(search: Search, edges: list[Edge], command: str) -> str:
    """Return the command with the wider ranges in place of the present ones."""
    changes: Flat = {}
    for edge in edges:
        dimension = search.space.dimensions[edge.setting]
        changes[f"space.{edge.setting}.{dimension.kind}"] = edge.wider
        changes |= {f"space.{edge.setting}.when.{key}": allowed for key, allowed in dimension.when.items()}
    return amend_command(command, changes, without=[f"space.{edge.setting}" for edge in edges])


def _is_at_edge(trial: Trial, dimension: Dimension, end: End) -> bool:
    if not dimension.holds(trial.chosen):
        return False
    values = [*dimension.values, trial.chosen[dimension.key]]
    low, high, value = map(math.log, values) if dimension.kind == "log" else values
    return (value - low if end == "lower" else high - value) <= EDGE_SHARE * (high - low)


def _widen(search: Search, leader: Trial, dimension: Dimension, end: End) -> list[float] | None:
    """Move an end by half of the range, or by less if the setting allows no more. It must then give another run."""
    low, high = dimension.values
    old = low if end == "lower" else high
    for share in (1 / 2, 1 / 4, 1 / 8):
        step = -share if end == "lower" else share
        moved = old * (high / low) ** step if dimension.kind == "log" else old + step * (high - low)
        moved = float(f"{moved:.2g}") if dimension.is_continuous else (math.floor if step < 0 else math.ceil)(moved)
        before, after = (leader.chosen | {dimension.key: value} for value in (old, moved))
        with suppress(BadInput):
            search.config(after)
            if not low <= moved <= high and search.digest_choice(before) != search.digest_choice(after):
                return [min(low, moved), max(high, moved)]
    return None
