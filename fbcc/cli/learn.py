"""`fbcc learn`: reading its numbers of clusters, and describing what it learned."""

from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.cli.console import format_table
from fbcc.data.stream import Recurrence

MAX_MOVES_SHOWN = 5


def parse_cluster_options(clusters: str | None, new: int | None) -> int | Recurrence:
    """Return what the options `--clusters` and `--new` ask for."""
    if clusters in (None, "auto"):
        return Recurrence(new)
    if not (clusters.isdecimal() and int(clusters)):
        raise BadInput(f"--clusters must be a positive whole number or auto, not {clusters!r}")
    if new is not None:
        raise BadInput("give --clusters K if all kinds are new, or --new K if some may be known, but not both")
    return int(clusters)


def describe_learning(summary: dict[str, Any]) -> str:
    if summary["already_learned"]:
        return f"{summary['model']} is unchanged."
    new_names = summary.get("classes", summary["clusters"])
    rows = [(cluster["name"] or cluster["cluster"], "joined", cluster["images"]) for cluster in summary["joined"]]
    rows += [(name, "new", size) for name, size in zip(new_names, summary["sizes"], strict=True)]
    header = ("class" if "classes" in summary else "cluster", "", "images")
    lines = [f"Task {summary['task']} added to {summary['model']}", format_table([header, *rows])]
    if summary["moved"]:
        lines.append(_describe_moves(summary["moved"]))
    if summary["too_rare"]:
        too_rare = format_count(summary["too_rare"], "image")
        lines.append(f"Kinds that are still too rare to place account for {too_rare}.")
    lines.append(f"The model has {format_count(summary['all_clusters'], 'cluster')}, {len(new_names)} of them new.")
    return "\n".join(lines)


def _describe_moves(moves: list[dict[str, Any]]) -> str:
    largest = sorted(moves, key=lambda move: -move["images"])[:MAX_MOVES_SHOWN]
    listing = ", ".join(
        f"{move['images']} from {move['from']} to {'none' if move['to'] is None else move['to']}" for move in largest
    )
    if len(moves) > len(largest):
        listing += ", and others"
    moved = sum(move["images"] for move in moves)
    return f"Regrouping moved {format_count(moved, 'earlier image')}: {listing}."
