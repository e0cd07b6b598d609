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

    if len(summary["objectives"]) == 1 and len(summary["trade_off"]) > 1:
        front = [[f"trial {p['trial']}", number(p["value"]), f"{p['parameters']:,}"] for p in summary["trade_off"]]
        parts.append(table([["Best for its size", objective, "parameters"], *front]))

    columns = ["selection"] + (["report"] if best["reported_on"] != objective else [])
    others = list(summary["candidates"][0]["beside"])
    header = [objective, "in the search", "on fresh seeds", "on reserved images"][: 2 + len(columns)]
    rows = [[*header, *(f"by {name}" for name in others)]]
    for candidate in summary["candidates"]:
        label = f"trial {candidate['trial']}" if candidate["trial"] else "base preset"
        own = [number(trials[candidate["trial"]]["value"]), *(interval(candidate[column]) for column in columns)]
        rows.append([label, *own, *(number(candidate["beside"].get(name, {}).get("mean")) for name in others)])
    parts.append(table(rows))

    chosen = trials[best["trial"]]["chosen"].items()
    settings = "".join(f"  {key}={f'{value:.3g}' if isinstance(value, float) else value}\n" for key, value in chosen)
    return "\n\n".join([*parts, f"Selected trial {best['trial']}:\n{settings}Config: {best['path']}", best["sentence"]])
