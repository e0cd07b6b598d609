"""What `fbcc ablate` prints."""

from typing import Any

from fbcc.cli.console import table


def describe(summary: dict[str, Any]) -> str:
    tables = [f"{shown['title']}\n{table(shown['rows'])}" for shown in summary["tables"]]
    files = f"Report: {summary['report']}"
    if "winner" in summary:
        files += f"\nThe simplest config: {summary['winner']['simplest']['path']}"
    return "\n\n".join([*tables, "\n".join(summary["notes"]), "\n".join(summary["outcome"]), files])
