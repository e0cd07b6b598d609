"""What `fbcc tune` prints."""

from collections import Counter
from typing import Any

from fbcc.cli.console import table
from fbcc.training.results import shown


def describe(summary: dict[str, Any]) -> str:
    trials, best, objective = summary["trials"], summary["best"], summary["objectives"][0]

    def number(value: float | None, metric: str = objective) -> str:
        return shown(value, metric)

    def interval(found: dict[str, Any] | None) -> str:
        return "failed" if found is None else f"{number(found['mean'])} ± {number(found['margin'])} (n={found['n']})"

    states = Counter(trial["state"] for trial in trials)
    parts = [f"{len(trials)} trials: " + ", ".join(f"{count} {state}" for state, count in states.items())]
    if len(summary["objectives"]) > 1:
        front = [
            [f"trial {n}", *(number(v, name) for name, v in trials[n]["values"].items())] for n in summary["pareto"]
        ]
        parts.append(table([["Pareto front", *summary["objectives"]], *front]))

    columns = ["selection"] + (["report"] if best["reported_on"] != objective else [])
    rows = [[objective, "in the search", "on fresh seeds", "on reserved images"][: 2 + len(columns)]]
    for candidate in summary["candidates"]:
        label = f"trial {candidate['trial']}" if candidate["trial"] else "base preset"
        rows.append([label, number(trials[candidate["trial"]]["value"]), *(interval(candidate[c]) for c in columns)])
    parts.append(table(rows))

    difference = f", difference {interval(best['difference'])}" if best["difference"] else ""
    chosen = trials[best["trial"]]["chosen"].items()
    parts.append(
        f"Selected trial {best['trial']}: {best['verdict']}{difference}\n"
        + "".join(f"  {key}={f'{value:.3g}' if isinstance(value, float) else value}\n" for key, value in chosen)
        + f"Config: {best['path']}"
    )
    return "\n\n".join(parts)
