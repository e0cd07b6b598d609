"""Where runs are recorded: `mlflow.db` in the workspace, or `MLFLOW_TRACKING_URI`."""

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.storage.workspace import Workspace
from fbcc.tracking import database, views

log = logging.getLogger(__name__)

T = TypeVar("T")
STATUS = {"running": "RUNNING", "complete": "FINISHED", "failed": "FAILED", "interrupted": "KILLED", "pruned": "KILLED"}
"""MLflow's status for each value of the `state` tag."""

DESCRIPTION = "mlflow.note.content"
REQUEST = "mlflow.fbcc.request"  # The UI hides tags that start so.
STEPS = (
    "In charts, a step of `loss/*` and `images_per_second` is an epoch, counted over all tasks. "
    "A step of any score, and of `parameters/*`, `stored/*` and `seconds`, is a task."
)


@dataclass(frozen=True)
class Store:
    """An MLflow tracking store and model registry."""

    uri: str
    home: Path
    """Holds the artifacts, unless a server keeps them."""

    @classmethod
    def of(cls, workspace: Workspace) -> "Store":
        uri = os.environ.get("MLFLOW_TRACKING_URI") or database.uri(workspace.root / database.NAME)
        store = cls(uri, workspace.root)
        if not (store.is_server or storage.is_local(workspace.root)):
            raise BadInput("with a workspace in S3, set MLFLOW_TRACKING_URI to a server, or tracking.enabled=false")
        return store

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http:", "https:", "databricks"))

    @property
    def is_own(self) -> bool:
        """Whether it is the workspace's own database."""
        return self.uri == database.uri(self.home / database.NAME)

    def require_present(self) -> None:
        """Refuse a workspace without a database, where `client` would create one."""
        if self.is_own and not database.exists(self.home):
            raise BadInput(
                f"there is no workspace with tracked runs at {self.home}: train something first, or pass --workspace"
            )

    @contextmanager
    def for_reading(self) -> Iterator["Store"]:
        """This store, for a command that must not write to it. A workspace's own database is read from a copy."""
        self.require_present()
        if not self.is_own:
            yield self
            return
        with storage.scratch() as scratch:
            database.copy(self.home, scratch / "copy.db")
            yield Store(database.uri(scratch / "copy.db"), scratch)

    @property
    def client(self) -> MlflowClient:
        """The first use in a process creates the workspace's database, or corrects its addresses after a move."""
        return _client(self)

    def experiment_id(self, name: str) -> str:
        """The id of the experiment of this name, which is created or restored if need be."""

        def find() -> str | None:
            experiment = self.client.get_experiment_by_name(name)
            if experiment and experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id if experiment else None

        artifacts = None if self.is_server else (self.home / "artifacts").as_uri()
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return find() or made_once(lambda: self.client.create_experiment(name, artifacts, kind), find)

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

    def new_run(self, experiment: str, name: str, tags: Mapping[str, str] = {}) -> Run:
        experiment_id, request = self.experiment_id(experiment), uuid.uuid4().hex
        mark = {REQUEST: request} if self.is_server else {}  # Only a server's reply can be lost.
        return made_once(
            lambda: self.client.create_run(experiment_id, tags={**tags, **mark}, run_name=name),
            lambda: next(iter(self.client.search_runs([experiment_id], f"tags.`{REQUEST}` = '{request}'")), None),
        )

    def open_run(
        self, folder: Path, experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> Run:
        """The one run that records `folder`: made on first use, and RUNNING again on each later one."""
        run = self.recorded_run(folder)
        if run is None:
            run = self.new_run(experiment, name)
            storage.write_record(folder / "mlflow.json", {"run_id": run.info.run_id})
        # MLflow refuses a new value for a param, and a run may resume on other hardware.
        unset = [Param(key, str(value)) for key, value in params.items() if key not in run.data.params]
        # The description takes the place of any earlier try's failure.
        all_tags = {**tags, "state": "running", DESCRIPTION: STEPS}
        self.client.log_batch(run.info.run_id, params=unset, tags=[RunTag(*tag) for tag in all_tags.items()])
        if (run.info.status, run.info.run_name) != (STATUS["running"], name):  # A study's variant can be renamed.
            self.client.update_run(run.info.run_id, STATUS["running"], name)
        return run

    def set_state(self, run_id: str, state: str, reason: str | None = None) -> None:
        """Record how a run ended."""
        self.client.set_tag(run_id, "state", state)
        if reason:
            self.describe(run_id, "".join(f"    {line}\n" for line in reason.splitlines()))
        self.client.set_terminated(run_id, STATUS[state])

    def describe(self, run_id: str, markdown: str) -> None:
        self.client.set_tag(run_id, DESCRIPTION, markdown[:4000])

    def log_files(self, run_id: str, files: Mapping[str, bytes]) -> None:
        with storage.scratch() as scratch:
            for name, content in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(content)
            self.client.log_artifacts(run_id, str(scratch))

    def settled(self, folder: Path, state: str, tags: Mapping[str, str]) -> str | None:
        """The run's id, if it has this state and these tags. The state is the last thing that a run sends."""
        with suppress(Exception):
            run = self.recorded_run(folder)
            if run and run.data.tags.items() >= {**tags, "state": state}.items():
                return run.info.run_id
        return None

    def close_run(self, folder: Path, state: str, reason: str | None = None) -> None:
        with tolerating_outage(f"mark {folder.name} as {state}"):
            if run := self.recorded_run(folder):
                self.set_state(run.info.run_id, state, reason)

    @contextmanager
    def parent_run(
        self, folder: Path, experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> Iterator[str | None]:
        """The id of a run for others to nest under, or None in an outage. Its state records how the block ended."""
        run_id = None
        with tolerating_outage(f"open the run {name}"):
            run_id = self.open_run(folder, experiment, name, params, tags).info.run_id
            views.save_ranking(self.client, self.client.get_run(run_id))  # Now, so that `fbcc ui` need not write.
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

    def update_metrics(self, run_id: str, values: Mapping[str, float], step: int) -> None:
        """Log those that the run lacks, or has another last value of."""
        with tolerating_outage("record the plug-ins' metrics"):
            logged = self.client.get_run(run_id).data.metrics
            self.log_metrics(run_id, {name: value for name, value in values.items() if logged.get(name) != value}, step)


def made_once(make: Callable[[], T], find: Callable[[], T | None], tries: int = 3) -> T:
    """MLflow never resends a request that creates something. After an error, it may exist all the same."""
    try:
        return make()
    except MlflowException:
        if (made := find()) is not None:
            return made
        if tries == 1:
            raise
    return made_once(make, find, tries - 1)


def every(search: Callable[..., PagedList[T]]) -> Iterator[T]:
    """What one of the client's searches finds, on all its pages."""
    token = None
    while True:
        yield from (page := search(page_token=token))
        if not (token := page.token):
            return


@contextmanager
def tolerating_outage(purpose: str) -> Iterator[None]:
    """Turn any failure in the block into a warning. The results are safe in the workspace without MLflow."""
    try:
        yield
    except BadInput as error:
        log.warning("Could not %s in MLflow: %s", purpose, error)
    except Exception as error:
        log.warning("Could not %s in MLflow; running again under the same name will. %s", purpose, error)


@cache
def _client(store: Store) -> MlflowClient:
    if store.is_server:
        return MlflowClient(store.uri, store.uri)
    # Processes that create a database's tables at the same time all fail.
    store.home.mkdir(parents=True, exist_ok=True)
    with FileLock(store.home / ".mlflow.lock"):
        if store.is_own:
            database.prepare(store.home)
        client = MlflowClient(store.uri, store.uri)
        client.get_experiment_by_name("Default")
    return client
