"""Where runs are recorded: `mlflow.db` in the workspace, or `MLFLOW_TRACKING_URI`."""

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Run
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from fbcc import storage
from fbcc.basics.addresses import Address
from fbcc.basics.errors import BadInput
from fbcc.storage.workspace import Workspace
from fbcc.tracking import database
from fbcc.tracking.client import open_client
from fbcc.tracking.record import State, read_run_id
from fbcc.tracking.views import PARENT_TAG

log = logging.getLogger(__name__)

T = TypeVar("T")
STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "pruned": "FINISHED",  # MLflow draws KILLED just as it does FAILED.
    "failed": "FAILED",
    "interrupted": "KILLED",
}
"""MLflow's status for each value of the `state` tag."""

DESCRIPTION = "mlflow.note.content"
REQUEST = "mlflow.fbcc.request"  # The UI hides tags that start so.
MADE_BY_FBCC = "mlflow.fbcc.made"
MOST_CHARACTERS = 4000
"""The longest text that is sent as a tag."""


@dataclass(frozen=True)
class Store:
    """An MLflow tracking store and model registry."""

    address: Address
    home: Path
    """The folder that holds the artifacts, unless a server keeps them."""

    @classmethod
    def for_workspace(cls, workspace: Workspace) -> "Store":
        uri = os.environ.get("MLFLOW_TRACKING_URI") or database.to_uri(workspace.root / database.FILE_NAME)
        store = cls(Address(uri), workspace.root)
        if not (store.is_server or storage.is_local(workspace.root)):
            raise BadInput("with a workspace in S3, set MLFLOW_TRACKING_URI to a server, or tracking.enabled=false")
        return store

    @property
    def is_server(self) -> bool:
        return self.address.whole.startswith(("http:", "https:", "databricks"))

    @property
    def is_in_workspace(self) -> bool:
        """Whether it is the workspace's own database."""
        return self.address.whole == database.to_uri(self.home / database.FILE_NAME)

    def require_present(self) -> None:
        """Refuse a workspace without a database, where `client` would create one."""
        if self.is_in_workspace and not database.exists(self.home):
            raise BadInput(
                f"there is no workspace with tracked runs at {self.home}: train something first, or pass --workspace"
            )

    @contextmanager
    def open_read_only(self) -> Iterator["Store"]:
        """Give this store to a command that must not write to it. A workspace's own database is read from a copy."""
        self.require_present()
        if not self.is_in_workspace:
            yield self
            return
        with storage.temporary_folder() as scratch:
            database.copy(self.home, scratch / "copy.db")
            yield Store(Address(database.to_uri(scratch / "copy.db")), scratch)

    @property
    def client(self) -> MlflowClient:
        """MLflow's client. Its first use creates the workspace's database, or corrects its addresses after a move."""
        return _connect(self)

    def ensure_experiment(self, name: str) -> str:
        """Return the id of the experiment of this name, which is created or restored if need be."""

        def find() -> str | None:
            experiment = self.client.get_experiment_by_name(name)
            if experiment and experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id if experiment else None

        artifacts = None if self.is_server else (self.home / "artifacts").as_uri()
        tags = {"mlflow.experimentKind": "custom_model_development", MADE_BY_FBCC: "true"}
        return find() or create_once(lambda: self.client.create_experiment(name, artifacts, tags), find)

    def find_run(self, folder: Path) -> Run | None:
        """Return the run that records `folder`, unless it is in another store or was deleted."""
        run_id = read_run_id(folder)
        run = self.find_run_by_id(run_id) if run_id else None
        return run if run and run.info.lifecycle_stage == "active" else None

    def find_run_by_id(self, run_id: str) -> Run | None:
        try:
            return self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def create_run(self, experiment: str, name: str, tags: Mapping[str, str], started: float | None = None) -> Run:
        """Create a run. A nested one joins its parent, whose experiment an earlier release may have named."""
        parent, request = tags.get(PARENT_TAG), uuid.uuid4().hex
        experiment_id = self.client.get_run(parent).info.experiment_id if parent else self.ensure_experiment(experiment)
        mark = {REQUEST: request} if self.is_server else {}  # Only a server's reply can be lost.
        start_time = int(1000 * (started or time.time()))
        return create_once(
            lambda: self.client.create_run(experiment_id, start_time, {**tags, **mark}, name),
            lambda: next(iter(self.client.search_runs([experiment_id], f"tags.`{REQUEST}` = '{request}'")), None),
        )

    def end_run(self, run_id: str, state: State, end_time: int | None = None) -> None:
        """End a run that records no folder of its own, or change how one ended."""
        self.client.set_tag(run_id, "state", state)
        self.client.set_terminated(run_id, STATUS[state], end_time)

    def describe(self, run_id: str, markdown: str) -> None:
        self.client.set_tag(run_id, DESCRIPTION, markdown[:MOST_CHARACTERS])

    def log_files(self, run_id: str, files: Mapping[str, bytes]) -> None:
        with storage.temporary_folder() as scratch:
            for name, content in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(content)
            self.client.log_artifacts(run_id, str(scratch))

    def log_metrics(self, run_id: str, values: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(run_id, [Metric(name, value, now, step) for name, value in values.items()])


def quote_as_code(text: str) -> str:
    """Return a description that shows `text` as it is, whatever Markdown it holds."""
    return "".join(f"    {line}\n" for line in text.splitlines())[:MOST_CHARACTERS]


def create_once(make: Callable[[], T], find: Callable[[], T | None], tries: int = 3) -> T:
    """Create something once. MLflow never resends such a request, and after an error it may exist all the same."""
    try:
        return make()
    except MlflowException:
        if (made := find()) is not None:
            return made
        if tries == 1:
            raise
    return create_once(make, find, tries - 1)


def search_all(search: Callable[..., PagedList[T]]) -> Iterator[T]:
    """Yield what one of the client's searches finds, on all its pages."""
    token = None
    while True:
        yield from (page := search(page_token=token))
        if not (token := page.token):
            return


@contextmanager
def tolerate_outage(purpose: str) -> Iterator[None]:
    """Turn any failure in the block into a warning. The results are safe in the workspace without MLflow."""
    try:
        yield
    except BadInput as error:
        log.warning("Could not %s in MLflow: %s", purpose, error)
    except Exception as error:
        log.warning("Could not %s in MLflow; running again under the same name will. %s", purpose, error)


@cache
def _connect(store: Store) -> MlflowClient:
    if store.is_server:
        return open_client(store.address)
    # Processes that create a database's tables at the same time all fail.
    store.home.mkdir(parents=True, exist_ok=True)
    with FileLock(store.home / ".mlflow.lock"):
        if store.is_in_workspace:
            database.prepare(store.home)
        client = open_client(store.address)
        client.get_experiment_by_name("Default")
    return client
