"""The commands as functions. Each returns what its command prints with `--json`, and imports its work when called."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fbcc.basics.errors import BadInput
from fbcc.basics.messages import ToStandardError, Warnings, collecting_warnings
from fbcc.config.reading import read_dictionary
from fbcc.storage.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

    from fbcc.runs.streams import Streams

Place = str | os.PathLike[str]
Settings = Mapping[str, Any] | None


def train(
    preset: Place,
    settings: Settings = None,
    *,
    workspace: Place | None = None,
    dry_run: bool = False,
    price_per_hour: float | None = None,
) -> dict[str, Any]:
    """One continual run from a preset or file, with `settings` such as {"train.epochs": 5} over it.

    A `dry_run` trains nothing lasting, and returns the expected runs, seconds and bytes, and the cost at that price.
    """
    from fbcc.groups import forecast
    from fbcc.runs import single

    with _session(workspace, dry_run, price_per_hour) as (streams, warnings):
        run, plan = single.load(str(preset), read_dictionary(settings), streams)
        if dry_run:
            expected = [forecast.Expected(run, done=run.finished)]
            return warnings.added_to(forecast.forecast(expected, streams, run.config.scale, True, price_per_hour))
        return warnings.added_to(_plain(single.train(run, plan, streams)))


def tune(
    search: Place,
    settings: Settings = None,
    *,
    workspace: Place | None = None,
    dry_run: bool = False,
    price_per_hour: float | None = None,
) -> dict[str, Any]:
    """Search settings, confirm the best on fresh seeds, and register the winner."""
    from fbcc.groups.forecast import forecast
    from fbcc.roots.tune import spec

    with _session(workspace, dry_run, price_per_hour) as (streams, warnings):
        loaded = spec.load(str(search), read_dictionary(settings), streams)
        if dry_run:
            from fbcc.roots.tune.expected import expected_runs

            return warnings.added_to(
                forecast(expected_runs(loaded, streams), streams, loaded.scale, False, price_per_hour)
            )
        from fbcc.roots.tune.search import run  # Slow to import, so bad input is refused first.

        return warnings.added_to(_plain(run(loaded, streams)))


def ablate(
    study: Place,
    settings: Settings = None,
    *,
    workspace: Place | None = None,
    dry_run: bool = False,
    price_per_hour: float | None = None,
) -> dict[str, Any]:
    """Run variants over several seeds, and report how they differ."""
    from fbcc.groups.forecast import forecast
    from fbcc.roots.ablations import spec
    from fbcc.roots.ablations.study import expected_runs, run

    with _session(workspace, dry_run, price_per_hour) as (streams, warnings):
        loaded = spec.load(str(study), read_dictionary(settings), streams)
        if dry_run:
            return warnings.added_to(
                forecast(expected_runs(loaded, streams), streams, loaded.base.scale, False, price_per_hour)
            )
        return warnings.added_to(_plain(run(loaded, streams)))


def results(workspace: Place | None = None) -> "pd.DataFrame":
    """One row for each run in a workspace, with its settings and final metrics. It needs neither Ray nor MLflow."""
    from fbcc.workspace import listing

    return listing.table(Workspace.at(workspace))


def _plain(document: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(document))


@contextmanager
def _session(workspace: Place | None, dry_run: bool, price: float | None) -> Iterator[tuple["Streams", Warnings]]:
    from fbcc.runs.streams import Streams

    if price is not None and not (dry_run and price >= 0):
        raise BadInput("a price per hour is for a dry run, and cannot be negative")
    with _showing_progress(), collecting_warnings() as warnings:
        yield Streams(Workspace.at(workspace)), warnings


@contextmanager
def _showing_progress() -> Iterator[None]:
    """On standard error, unless the caller has set logging up."""
    logger = logging.getLogger("fbcc")
    if logger.hasHandlers():
        yield
        return
    level, handler = logger.level, ToStandardError()
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
