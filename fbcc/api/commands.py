"""The commands as functions. Each returns what its command prints with `--json`, and imports its work when called."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fbcc.basics.messages import ToStandardError
from fbcc.config.reading import read_dictionary
from fbcc.storage.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

Place = str | os.PathLike[str]


def train(
    preset: Place, settings: Mapping[str, Any] | None = None, *, workspace: Place | None = None
) -> dict[str, Any]:
    """One continual run from a preset or file, with `settings` such as {"train.epochs": 5} over it."""
    from fbcc.runs import single

    with _showing_progress():
        return _plain(single.train(str(preset), read_dictionary(settings), Workspace.at(workspace)))


def tune(search: Place, settings: Mapping[str, Any] | None = None, *, workspace: Place | None = None) -> dict[str, Any]:
    """Search settings, confirm the best on fresh seeds, and register the winner."""
    from fbcc.roots.tune import spec
    from fbcc.runs.plan import Streams

    with _showing_progress():
        loaded = spec.load(str(search), read_dictionary(settings), streams := Streams(Workspace.at(workspace)))
        from fbcc.roots.tune.search import run  # Slow to import, so bad input is refused first.

        return _plain(run(loaded, streams))


def ablate(
    study: Place, settings: Mapping[str, Any] | None = None, *, workspace: Place | None = None
) -> dict[str, Any]:
    """Run variants over several seeds, and report how they differ."""
    from fbcc.roots.ablations import spec
    from fbcc.roots.ablations.study import run
    from fbcc.runs.plan import Streams

    with _showing_progress():
        loaded = spec.load(str(study), read_dictionary(settings), streams := Streams(Workspace.at(workspace)))
        return _plain(run(loaded, streams)[1])


def results(workspace: Place | None = None) -> "pd.DataFrame":
    """One row for each run in a workspace, with its settings and final metrics. It needs neither Ray nor MLflow."""
    from fbcc.runs import listing

    return listing.table(Workspace.at(workspace))


def _plain(document: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(document))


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
