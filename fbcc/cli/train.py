"""What `fbcc train` prints."""

from typing import Any

from fbcc.cli.console import percent, table
from fbcc.evaluation.results import LISTS


def describe(result: dict[str, Any]) -> str:
    scores, parts = result["scores"], []
    main = [name for name in ("class_il", "task_il", "known", "global") if name in scores]
    for protocol in main[:2] or [next(iter(scores))]:
        matrix = [*scores[protocol]["matrix"][:-1], scores[protocol]["by_task"]]
        header = [f"{protocol}, %", *(f"task {task}" for task in range(1, len(matrix[-1]) + 1))]
        parts.append(table([header, *([f"after task {len(row)}", *map(percent, row)] for row in matrix)]))
    names = list(dict.fromkeys(name for score in scores.values() for name in score if name not in LISTS))
    rows = [[protocol, *(percent(score.get(name)) for name in names)] for protocol, score in scores.items()]
    parts.append(table([["%", *names], *rows]))
    kept = f"{result['parameters']['total']:,} parameters and {result['stored']['images']:,} images"
    kept = f"{result['clusters']} clusters, {kept}" if result.get("clusters") else kept
    parts.append(f"Keeps {kept} in {result['stored']['bytes'] / 1e6:,.1f} MB. Took {result['seconds']:.0f} s.")
    parts.append(f"Model: {result['model']}\nTo repeat it, in the folder above that: {result['repeat']}")
    return "\n\n".join(parts)
