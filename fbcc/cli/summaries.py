"""The text that `fbcc train`, `fbcc tune` and `fbcc ablate` print when they end, or for `--dry-run`."""

from collections import Counter
from typing import Any

from fbcc.basics.wording import format_count, format_duration, format_percent
from fbcc.cli.console import format_megabytes, format_table
from fbcc.evaluation.results import LIST_ENTRIES
from fbcc.reports.document import Document, Table
from fbcc.runs.inspection.document import tabulate_matrix


def describe_run(result: dict[str, Any]) -> str:
    scores = result["scores"]
    main_protocols = [name for name in ("class_il", "task_il", "known", "global") if name in scores]
    shown = main_protocols[:2] or [next(iter(scores))]
    paragraphs = [format_table(tabulate_matrix(name, scores[name]).rows) for name in shown]
    metrics = list(dict.fromkeys(name for score in scores.values() for name in score if name not in LIST_ENTRIES))
    rows = [[protocol, *(format_percent(score.get(name)) for name in metrics)] for protocol, score in scores.items()]
    paragraphs.append(format_table([["%", *metrics], *rows]))
    kept = f"{result['parameters']['total']:,} parameters and {result['stored']['images']:,} images"
    if result.get("clusters"):
        kept = f"{result['clusters']} clusters, {kept}"
    paragraphs.append(f"Keeps {kept} in {format_megabytes(result['stored']['bytes'])}. Took {result['seconds']:.0f} s.")
    paragraphs.append(f"Model: {result['model']}\nTo repeat it, in the folder above that: {result['repeat']}")
    return "\n\n".join(paragraphs)


def describe_search(summary: dict[str, Any]) -> str:
    from fbcc.roots.tune.document import WIDEN
    from fbcc.roots.tune.tables import build_tables, format_settings

    trials, best = summary["trials"], summary["best"]
    states = ", ".join(f"{count} {state}" for state, count in Counter(trial["state"] for trial in trials).items())
    tables = list(map(_format_with_caption, build_tables(summary)))
    selected = "\n  ".join([f"Selected trial {best['trial']}:", *format_settings(trials[best["trial"]]["shown"])])
    notes = "\n".join([*summary["outcome"][-2:], *summary["notes"]])
    files = f"Config: {best['path']}\nReport: {summary['report']}"
    if next_command := summary["next"].get("See why the winner won"):
        files += f"\nTo see why it won: {next_command}"
    if wider := summary["next"].get(WIDEN):
        settings = " and ".join(edge["setting"] for edge in summary["edges"])
        files += f"\nThe best trials lie at the edge of {settings}. To search beyond it: {wider}"
    verdicts = "\n".join(judged["sentence"] for judged in (best, summary["floor"]) if judged)
    return "\n\n".join([f"{len(trials)} trials: {states}", *tables, notes, selected, files, verdicts])


def describe_study(summary: dict[str, Any]) -> str:
    tables = [_format_with_caption(Table(**table)) for table in summary["tables"]]
    files = f"Report: {summary['report']}"
    if "winner" in summary:
        files += f"\nThe simplest config: {summary['winner']['simplest']['path']}"
    return "\n\n".join([*tables, "\n".join(summary["notes"]), "\n".join(summary["outcome"]), files])


def describe_inspection(document: Document, page: str) -> str:
    tables = [f"{title}\n{format_table(rows, text_columns=len(rows[0]))}" for title, rows, *_ in document.tables]
    return "\n\n".join([*tables, "\n".join([*document.outcome, *document.notes]), f"Page: {page}"])


def describe_forecast(forecast: dict[str, Any]) -> str:
    rows = [[run["name"], run["state"], format_duration(run["seconds"])] for run in forecast["plan"]]
    duration = format_duration(forecast["seconds"])
    if forecast["most_seconds"] > forecast["seconds"]:
        duration += f" (at most {format_duration(forecast['most_seconds'])})"
    cost = "" if forecast["cost"] is None else f", at a cost of {forecast['cost']:,.2f}"
    if forecast["embedding_seconds"]:
        rows.insert(0, ["embedding the images and any views", "to run", format_duration(forecast["embedding_seconds"])])
    return (
        f"{format_table([['run', 'state', 'time'], *rows])}\n\nWith {format_count(forecast['done'], 'run')} done, "
        f"expect {forecast['runs']} more, in {duration} and {format_megabytes(forecast['bytes'])}{cost}."
    )


def _format_with_caption(table: Table) -> str:
    narrow = table.select([column for column, name in enumerate(table.rows[0]) if name != "tuned to"])
    return f"{table.title}\n{format_table([narrow.full_header, *narrow.rows[1:]])}\n{table.caption}"
