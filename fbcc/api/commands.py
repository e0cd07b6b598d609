"""The commands as functions. Each returns what its command prints with `--json`, and imports its work when called."""

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fbcc.basics.errors import BadInput
from fbcc.basics.messages import StderrHandler, WarningCollector, collect_warnings
from fbcc.config.reading import flatten_overrides, normalise_source
from fbcc.storage.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

    from fbcc.runs.streams import Streams

Place = str | os.PathLike[str]
Settings = Mapping[str, Any] | None
File = Place | Mapping[str, Any]
"""The name of a shipped file, the path of the user's, or a dictionary with what a file would hold."""


def train(
    preset: File,
    settings: Settings = None,
    *,
    workspace: Place | None = None,
    dry_run: bool = False,
    price_per_hour: float | None = None,
) -> dict[str, Any]:
    """Train one continual run from a preset or file, with `settings` such as {"train.epochs": 5} over it.

    A `dry_run` trains nothing lasting, and returns the expected runs, seconds and bytes, and the cost at that price.
    """
    from fbcc.experiments import forecast
    from fbcc.runs import single

    with _start_command(workspace, dry_run, price_per_hour) as (streams, warnings):
        loaded = single.load(normalise_source(preset), flatten_overrides(settings), streams)
        if dry_run:
            run = loaded.run
            expected = [forecast.Expected(run, done=run.is_finished)]
            return warnings.add_to(forecast.forecast(expected, streams, run.config.scale, True, price_per_hour))
        return warnings.add_to(_to_json_types(single.train(loaded, streams)))


def tune(
    search: File,
    settings: Settings = None,
    *,
    workspace: Place | None = None,
    dry_run: bool = False,
    price_per_hour: float | None = None,
) -> dict[str, Any]:
    """Search settings, confirm the best on fresh seeds, and register the winner."""
    began = time.monotonic()  # A budget counts the imports too.
    from fbcc.experiments.forecast import forecast
    from fbcc.roots.tune import loading

    with _start_command(workspace, dry_run, price_per_hour) as (streams, warnings):
        loaded = loading.load(normalise_source(search), flatten_overrides(settings), streams)
        if dry_run:
            from fbcc.roots.tune.expected import list_expected_runs

            expected = list_expected_runs(loaded, streams)
            return warnings.add_to(forecast(expected, streams, loaded.scale, False, price_per_hour))
        from fbcc.roots.tune.search import run  # Slow to import, so bad input is refused first.

        return warnings.add_to(_to_json_types(run(loaded, streams, began)))


def ablate(
    study: File,
    settings: Settings = None,
    *,
    workspace: Place | None = None,
    dry_run: bool = False,
    price_per_hour: float | None = None,
) -> dict[str, Any]:
    """Run variants over several seeds, and report how they differ."""
    from fbcc.experiments.forecast import forecast
    from fbcc.roots.ablations import loading
    from fbcc.roots.ablations.study import list_expected_runs, run

    with _start_command(workspace, dry_run, price_per_hour) as (streams, warnings):
        loaded = loading.load(normalise_source(study), flatten_overrides(settings), streams)
        if dry_run:
            expected = list_expected_runs(loaded, streams)
            return warnings.add_to(forecast(expected, streams, loaded[0].base.scale, False, price_per_hour))
        return warnings.add_to(_to_json_types(run(loaded, streams)))


def results(workspace: Place | None = None) -> "pd.DataFrame":
    """Return one row for each run in a workspace, with its settings and final metrics, without Ray or MLflow."""
    from fbcc.runs.workspace import listing

    return listing.tabulate_runs(Workspace.locate(workspace))


def history(workspace: Place | None = None, name: str | None = None) -> "pd.DataFrame":
    """Return one row for each entry of every accuracy matrix and loss curve, in all the work or in that of `name`."""
    from fbcc.runs.workspace import history

    return history.tabulate_history(Workspace.locate(workspace), name)


def predictions(name: str, workspace: Place | None = None) -> "pd.DataFrame":
    """Return one row for each image that was scored after the last task, in a run or in all runs of an experiment."""
    from fbcc.runs.workspace import predictions

    return predictions.tabulate_predictions(Workspace.locate(workspace), name)


def _to_json_types(document: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(document))


@contextmanager
def _start_command(
    workspace: Place | None, dry_run: bool, price: float | None
) -> Iterator[tuple["Streams", WarningCollector]]:
    from fbcc.runs.streams import Streams

    if price is not None and not (dry_run and price >= 0):
        raise BadInput("a price per hour is for a dry run, and cannot be negative")
    with _show_progress(), collect_warnings() as warnings:
        yield Streams(Workspace.locate(workspace)), warnings


@contextmanager
def _show_progress() -> Iterator[None]:
    """Log to standard error, unless the caller has set logging up."""
    logger = logging.getLogger("fbcc")
    if logger.hasHandlers():
        yield
        return
    level, handler = logger.level, StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
