"""What `--dry-run` prints."""

from datetime import timedelta
from typing import Any

from fbcc.basics.wording import so_many
from fbcc.cli.console import megabytes, table


def describe(forecast: dict[str, Any]) -> str:
    def duration(seconds: float) -> str:
        return str(timedelta(seconds=round(seconds)))

    rows = [[run["name"], run["state"], duration(run["seconds"])] for run in forecast["plan"]]
    may_take_longer = forecast["most_seconds"] > forecast["seconds"]
    most = f" (at most {duration(forecast['most_seconds'])})" if may_take_longer else ""
    cost = "" if forecast["cost"] is None else f", at a cost of {forecast['cost']:,.2f}"
    return (
        f"{table([['run', 'state', 'time'], *rows])}\n\nWith {so_many(forecast['done'], 'run')} done, "
        f"expect {forecast['runs']} more, in {duration(forecast['seconds'])}{most} "
        f"and {megabytes(forecast['bytes'])}{cost}."
    )
