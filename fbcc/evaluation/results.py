"""The metrics in a run's result: their names, directions and units."""

import re
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.config.keys import did_you_mean
from fbcc.evaluation.transfer import backward_transfer

SINGLE_TASK_METRIC = re.compile(r"/task_\d+$")
DEFAULT_METRICS = ("class_il/acc", "global/acc", "label_free/score")
"""The metrics that judge a run unless the user names another. The first that the run has is used."""
LIST_ENTRIES = ("matrix", "by_task")
"""The entries of a score that are not single numbers."""


def flatten_metrics(summary: dict[str, Any]) -> dict[str, float]:
    """Return a summary's single numbers, under the names that MLflow, searches and studies share."""
    flat = {f"{kind}/{name}": count for kind in ("parameters", "stored") for name, count in summary[kind].items()}
    for name, values in summary["newest_task"].items():
        flat[f"newest_task/{name}"] = values[-1]
        flat[f"newest_task/{name}_mean"] = sum(values) / len(values)
    for protocol, score in summary["scores"].items():
        flat |= {f"{protocol}/task_{task}": value for task, value in enumerate(score["by_task"], 1)}
        measures = score | {"backward_transfer": backward_transfer(score["matrix"])}
        for name, value in measures.items():
            if name not in LIST_ENTRIES and value is not None:
                flat[f"{protocol}/{name}"] = value
    if summary.get("clusters"):
        flat["clusters"] = summary["clusters"]
    return flat | {"seconds": summary["seconds"]}


def expand_metric_name(name: str, measured: list[str]) -> str:
    """Expand a short name: `known` to `known/acc`, `label_free` to `label_free/score`, `parameters` to their total."""
    for full in (name, f"{name}/acc", f"{name}/score", f"{name}/total"):
        if full in measured:
            return full
    main = [metric for metric in measured if not SINGLE_TASK_METRIC.search(metric)]
    raise BadInput(f"{name!r} is not measured here.{did_you_mean(name, main)} Choose from: {', '.join(main)}")


def metric_sign(metric: str) -> int:
    """Return 1 if higher is better, and -1 if lower is."""
    return 1 if is_score(metric) and not metric.endswith("/forgetting") else -1


def to_better_or_worse(verdict: str, metric: str) -> str:
    """Translate the verdict "higher" or "lower" into "better" or "worse". Any other verdict stays."""
    if verdict not in ("higher", "lower"):
        return verdict
    return "better" if (verdict == "higher") == (metric_sign(metric) > 0) else "worse"


def is_score(metric: str) -> bool:
    """Return whether the metric is a fraction, which is shown as a percentage. The others are costs and counts."""
    return not metric.startswith(("parameters/", "stored/", "seconds", "clusters"))


def is_count(metric: str) -> bool:
    """Return whether the metric counts what a model holds, which its settings usually decide without any chance."""
    return metric.startswith(("parameters/", "stored/"))


def to_display_unit(value: float, metric: str) -> float:
    return 100 * value if is_score(metric) else value


def describe_margin(margin: float) -> str:
    return f"{100 * margin:g} point{'' if 100 * margin == 1 else 's'}"


def label_with_unit(metric: str) -> str:
    return f"{metric}, %" if is_score(metric) else metric


def are_identical(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Return whether two runs' results have the same weights and scores, and so come from the same computation."""
    return first["weights"] is not None and all(first[key] == second[key] for key in ("weights", "scores"))


def format_metric(value: float | None, metric: str, sign: str = "") -> str:
    """Format a score as a percentage, and any other metric as a whole number. `sign` is "+" to show a plus sign."""
    if value is None:
        return "-"
    return f"{100 * value:{sign}.1f}" if is_score(metric) else f"{value:{sign},.0f}"
