"""An inspection as a page, which `fbcc inspect` prints and MLflow shows."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from fbcc.basics.wording import abbreviate_list, format_count, format_percent
from fbcc.reports.document import Document, Table
from fbcc.runs.inspection.confusions import LISTED_SHARE, NOTABLE_SHARE
from fbcc.runs.inspection.findings import ClusterSize, Findings
from fbcc.training.events import Event

MAX_STATED_CONFUSIONS = 3


def inspect_history(folder: Path, history: Sequence[Event]) -> Document:
    return build_document(folder.name, Findings.collect(folder, history))


def build_document(title: str, findings: Findings) -> Document:
    outcome = [*_describe_scores(findings), *_describe_confusions(findings), *_describe_collapses(findings.clusters)]
    if findings.drops:
        protocol, task, lost, worst_task, lost_then = findings.drops[0]
        outcome.append(
            f"Task {task} was forgotten most. It lost {format_percent(lost)} points of {protocol}, "
            f"and {format_percent(lost_then)} while task {worst_task} was learned."
        )
    matrices = [tabulate_matrix(protocol, score) for protocol, score in findings.scores.items()]
    tables = [*matrices, _tabulate_confusions(findings), _tabulate_drops(findings), _tabulate_clusters(findings)]
    notes = ["Classes and sizes are those of the scored images, each assigned without being told its task."]
    return Document(title, "", outcome, [table for table in tables if len(table.rows) > 1], notes, [], {})


def tabulate_matrix(protocol: str, score: dict[str, Any]) -> Table:
    matrix = [*score["matrix"][:-1], score["by_task"]]
    header = [f"{protocol}, %", *(f"task {task}" for task in range(1, len(matrix[-1]) + 1))]
    rows = [[f"after task {len(row)}", *map(format_percent, row)] for row in matrix]
    padded = [row + [""] * (len(header) - len(row)) for row in rows]
    return Table(f"The {protocol} score of each task, as tasks arrive", [header, *padded])


def _describe_scores(findings: Findings) -> list[str]:
    if not findings.scores:
        return ["It has finished no task, so it has no score."]
    means = [f"{format_percent(fmean(score['by_task']))}% {name}" for name, score in findings.scores.items()]
    tasks = len(next(iter(findings.scores.values()))["by_task"])
    return [f"After {format_count(tasks, 'task')} it scores {' and '.join(means)}."]


def _describe_confusions(findings: Findings) -> list[str]:
    if not findings.images:
        return ["It stored no predictions, so its classes cannot be followed."] if findings.scores else []
    if not findings.groups:
        return ["Its images have no labels, so no class can be followed."]
    sentences = [confusion.describe() for confusion in findings.confusions[:MAX_STATED_CONFUSIONS]]
    return sentences or ["No cluster merges two classes, and no class is split."]


def _describe_collapses(clusters: Sequence[ClusterSize]) -> list[str]:
    if not (collapsed := [cluster for cluster in clusters if cluster.is_collapsed]):
        return []
    names = [f"{c.cluster} (since task {c.collapsed_in})" if c.collapsed_in else c.cluster for c in collapsed]
    return [f"Of its {len(clusters)} clusters, these hold almost no image: {abbreviate_list(names)}."]


def _tabulate_confusions(findings: Findings) -> Table:
    rows = [[confusion.kind, str(confusion.misplaced), confusion.describe()] for confusion in findings.confusions]
    caption = (
        f"A cluster merges the classes of which it holds {NOTABLE_SHARE:.0%} or more. "
        "A class is split if that share lies outside its largest cluster."
    )
    return Table("Merged and split classes", [["fault", "images misplaced", "where"], *rows], caption)


def _tabulate_drops(findings: Findings) -> Table:
    rows = [["forgotten", "score", "points lost", "mostly while learning", "points lost then"]]
    for protocol, task, lost, worst_task, lost_then in findings.drops:
        rows.append([f"task {task}", protocol, format_percent(lost), f"task {worst_task}", format_percent(lost_then)])
    return Table("Where the forgetting happened", rows, "Each task's fall from its best score to its last.")


def _tabulate_clusters(findings: Findings) -> Table:
    rows = [["cluster", "images", "from task", "collapsed", "mostly"]]
    for number, size, task, is_collapsed, collapsed_in in findings.clusters:
        groups = [group for group in findings.groups if group.cluster == number]
        classes = [f"{group.label} {len(group.images)}" for group in groups if len(group.images) >= LISTED_SHARE * size]
        collapse = f"in task {collapsed_in}" if collapsed_in else "yes" if is_collapsed else "-"
        rows.append([str(number), str(size), str(task or "-"), collapse, ", ".join(classes) or "-"])
    return Table("The clusters", rows, "A cluster has collapsed if it holds under a tenth of an even share.")
