"""Taking runs out of MLflow."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from fbcc import storage
from fbcc.basics.errors import RunFailed
from fbcc.basics.wording import format_count
from fbcc.tracking.store import MADE_BY_FBCC, Store, search_all
from fbcc.tracking.views import name_view_tag

log = logging.getLogger(__name__)


def find_registered(store: Store, run_ids: Collection[str]) -> str | None:
    """Name a version of a registered model that one of these runs holds."""
    with _require_answer():
        versions = search_all(store.client.search_model_versions)
        version = next((version for version in versions if version.run_id in run_ids), None)
    return f"version {version.version} of the registered model {version.name}" if version else None


def delete_runs(store: Store, run_ids: Collection[str]) -> None:
    """Delete these runs, and any experiment of fbcc's that they leave empty. Doing it again does no harm."""
    with _require_answer():
        runs = list(filter(None, map(store.find_run_by_id, run_ids)))
        for run in runs:
            _delete_run(store, run)
        for experiment_id in {run.info.experiment_id for run in runs}:
            _tidy_experiment(store, experiment_id, run_ids)
    if missing := len(run_ids) - len(runs):
        log.warning("%s does not hold %s of this work. Another MLflow may", store.address, format_count(missing, "run"))


def _delete_run(store: Store, run: Run) -> None:
    if run.info.lifecycle_stage == "active":
        store.client.delete_run(run.info.run_id)
    if not store.is_server:  # MLflow only hides a run. A server's files are for its own `mlflow gc`.
        storage.remove_tree(store.home / "artifacts" / run.info.run_id)


def _tidy_experiment(store: Store, experiment_id: str, run_ids: Collection[str]) -> None:
    client, experiment = store.client, store.client.get_experiment(experiment_id)
    if experiment.lifecycle_stage != "active":
        return
    for tag in experiment.tags.keys() & map(name_view_tag, run_ids):
        client.delete_experiment_tag(experiment_id, tag)
    if MADE_BY_FBCC in experiment.tags and not client.search_runs([experiment_id], max_results=1):
        # Later work under its name would restore it, and all these runs with it.
        client.rename_experiment(experiment_id, f"{experiment.name} (removed, {experiment_id})")
        client.delete_experiment(experiment_id)


@contextmanager
def _require_answer() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise RunFailed(f"MLflow did not answer, so repeat the command when it does: {error}") from error
