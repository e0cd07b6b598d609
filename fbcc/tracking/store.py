"""Where runs are recorded: `mlflow.db` in the workspace, or `MLFLOW_TRACKING_URI`."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException

from fbcc import storage
from fbcc.errors import RunFailed
from fbcc.workspace import Workspace

log = logging.getLogger(__name__)

PARENT = "mlflow.parentRunId"
STATUS = {"running": "RUNNING", "complete": "FINISHED", "failed": "FAILED", "interrupted": "KILLED", "pruned": "KILLED"}
"""MLflow's status for each value of the `state` tag."""


@dataclass(frozen=True)
class Store:
    uri: str
    home: Path
    """Holds the artifacts, unless a server keeps them."""

    @classmethod
    def of(cls, workspace: Workspace) -> "Store":
        database = str(workspace.root / "mlflow.db").replace("%", "%25").replace("?", "%3F")
        return cls(os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{database}", workspace.root)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http:", "https:", "databricks"))

    @property
    def client(self) -> MlflowClient:
        return _client(self)

    def experiment_id(self, name: str) -> str:
        if (experiment := self.client.get_experiment_by_name(name)) is not None:
            if experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
        artifacts = None if self.is_server else (self.home / "artifacts").as_uri()
        try:
            return self.client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        except MlflowException:
            if (experiment := self.client.get_experiment_by_name(name)) is None:
                raise
            return experiment.experiment_id  # Another process created it first.

    def recorded_run(self, folder: Path) -> Run | None:
        """The run that records `folder`, unless it is in another store or was deleted."""
        if not (folder / "mlflow.json").exists():
            return None
        try:
            run = self.client.get_run(storage.read_record(folder / "mlflow.json")["run_id"])
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

    def open_run(
        self, folder: Path, experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> Run:
        """The one run that records `folder`: made on first use, and RUNNING again on each later one."""
        run = self.recorded_run(folder)
        if run is None:
            run = self.client.create_run(self.experiment_id(experiment), tags=dict(tags), run_name=name)
            storage.write_record(folder / "mlflow.json", {"run_id": run.info.run_id})
        # MLflow refuses a new value for a param, and a run may resume on other hardware.
        unset = [Param(key, str(value)) for key, value in params.items() if key not in run.data.params]
        self.client.log_batch(run.info.run_id, params=unset)
        self.set_state(run.info.run_id, "running")
        return run

    def set_state(self, run_id: str, state: str, reason: str | None = None) -> None:
        self.client.set_tag(run_id, "state", state)
        if reason:
            self.client.set_tag(run_id, "mlflow.note.content", reason[:4000])
        if state == "running":
            self.client.update_run(run_id, STATUS[state])
        else:
            self.client.set_terminated(run_id, STATUS[state])

    def state_of(self, folder: Path) -> str | None:
        with tolerating_outage("look up a run"):
            if run := self.recorded_run(folder):
                return run.data.tags.get("state")
        return None

    def close_run(self, folder: Path, state: str, reason: str | None = None) -> str | None:
        with tolerating_outage(f"mark {folder.name} as {state}"):
            if run := self.recorded_run(folder):
                self.set_state(run.info.run_id, state, reason)
                return run.info.run_id
        return None

    @contextmanager
    def parent_run(
        self, folder: Path, experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> Iterator[str]:
        """A run for others to nest under, closed with the truth about how the block ended."""
        try:
            run_id = self.open_run(folder, experiment, name, params, tags).info.run_id
        except MlflowException as error:
            raise RunFailed(f"cannot open a run in MLflow: {error}") from error
        state, reason = "interrupted", None
        try:
            yield run_id
            state = "complete"
        except Exception as error:
            state, reason = "failed", str(error)
            raise
        finally:
            self.close_run(folder, state, reason)

    def log_metrics(self, run_id: str, values: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(run_id, [Metric(name, value, now, step) for name, value in values.items()])


@contextmanager
def tolerating_outage(purpose: str) -> Iterator[None]:
    """Results are safe in the workspace, so no failure of the store is worth losing work over."""
    try:
        yield
    except Exception as error:
        log.warning("Could not %s in MLflow; running again under the same name will. %s", purpose, error)


@cache
def _client(store: Store) -> MlflowClient:
    if store.is_server:
        return MlflowClient(store.uri, store.uri)
    # Processes that create a database's tables at the same time all fail.
    store.home.mkdir(parents=True, exist_ok=True)
    with FileLock(store.home / ".mlflow.lock"):
        client = MlflowClient(store.uri, store.uri)
        client.get_experiment_by_name("Default")
    return client
