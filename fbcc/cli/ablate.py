"""`fbcc ablate`."""

from ablations import spec
from fbcc.cli.console import Output, table
from fbcc.parallel import Streams
from fbcc.workspace import Workspace


def run(source: str, words: list[str], place: str, output: Output) -> None:
    streams = Streams(Workspace.at(place))
    study = spec.load(source, words, streams)
    from ablations import tables  # Slow to import, so bad input is refused first.
    from ablations.study import run as run_study

    report, summary = run_study(study, streams)
    parts = [f"{found.title}\n{table(found.rows)}" for found in tables.of(report)]
    output.result(summary, "\n\n".join([*parts, "\n".join(tables.notes(report)), f"Report: {summary['report']}"]))
