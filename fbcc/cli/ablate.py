"""`fbcc ablate`."""

from fbcc.cli.console import Output, table
from fbcc.config.schema import Flat
from fbcc.roots.ablations import spec
from fbcc.runs.plan import Streams
from fbcc.storage.workspace import Workspace


def run(source: str, overrides: Flat, place: str, output: Output) -> None:
    streams = Streams(Workspace.at(place))
    study = spec.load(source, overrides, streams)
    from fbcc.roots.ablations import tables  # Slow to import, so bad input is refused first.
    from fbcc.roots.ablations.study import run as run_study

    report, summary = run_study(study, streams)
    parts = [f"{found.title}\n{table(found.rows)}" for found in tables.of(report)]
    output.result(summary, "\n\n".join([*parts, "\n".join(tables.notes(report)), f"Report: {summary['report']}"]))
