"""Reading a workspace never changes its MLflow database, and a moved or copied workspace still works."""

import json
import shutil
import signal
import tarfile
from contextlib import contextmanager
from urllib.parse import parse_qs

import mlflow.pyfunc
import numpy as np
import pytest
import requests

import fbcc
from fbcc.storage.workspace import Workspace
from fbcc.tracking.record import RunRecord
from fbcc.tracking.store import Store
from fbcc.tracking.tracker import Tracker
from tests.commands import Cli, free_port, is_listening, wait_for
from tests.forks import ROOT


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(ROOT / "tests/fixtures/format-1/workspace.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "workspace"


@pytest.fixture
def moved(unpacked, tmp_path):
    """A workspace with a finished search called `search`. Its database points to the place where it was made."""
    return Cli(shutil.copytree(unpacked, tmp_path / "moved é"))


def database_bytes(cli):
    return (cli.workspace / "mlflow.db").read_bytes()


def champion(cli):
    return cli.mlflow.get_model_version_by_alias("search", "champion")


@contextmanager
def ui(cli, name, ending=signal.SIGTERM):
    """The link that `fbcc ui NAME` prints, and a function that gets a page from its server, which must end with it."""
    port = free_port()
    server = cli.start("ui", name, "--port", port)
    with requests.Session() as session:
        session.trust_env = False
        try:
            link = server.stdout.readline().split()[1]
            yield link, lambda page, **query: session.get(f"http://127.0.0.1:{port}/{page}", params=query, timeout=60)
        finally:
            server.send_signal(ending)
            server.communicate(timeout=60)
    wait_for(lambda: not is_listening(port), seconds=60)


@pytest.mark.parametrize("corrected", [False, True])
def test_status_best_and_results_leave_the_database_as_it_was(moved, corrected):
    if corrected:
        Store.for_workspace(Workspace(moved.workspace)).ensure_experiment("search")
    search = moved.workspace / "searches/search"
    winner = json.loads((search / "result.json").read_text())["best"]["run_id"]
    before = database_bytes(moved)

    assert "search" in [work["name"] for work in moved.json("status")["work"]]
    assert winner in set(fbcc.results(moved.workspace).run_id)
    assert moved.json("best", "search")["run_id"] == winner
    shutil.rmtree(search)  # Now only MLflow knows the winner.
    assert moved.json("best", "search")["run_id"] == winner
    assert database_bytes(moved) == before


def test_a_copy_that_is_written_to_uses_its_own_files(moved, tmp_path):
    run_id = champion(moved).run_id

    def write_note(workspace):
        """In another process, because MLflow remembers where a run's files are for as long as one lives."""
        moved.python(f"""
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store
store = Store.for_workspace(Workspace.locate({str(workspace)!r}))
store.log_files({run_id!r}, {{"note.txt": {workspace.name.encode()!r}}})
""")

    write_note(moved.workspace)
    write_note(shutil.copytree(moved.workspace, tmp_path / "copy"))
    for workspace in (moved.workspace, tmp_path / "copy"):
        assert next(workspace.rglob("note.txt")).read_text() == workspace.name


@pytest.mark.parametrize("content, cause", [(b"not a database" * 100, "mlflow.db is damaged"), (b"", "no workspace")])
def test_a_database_that_cannot_be_read_is_named_and_left_alone(tmp_path, content, cause):
    (tmp_path / "mlflow.db").write_bytes(content)
    cli = Cli(tmp_path)
    assert cause in cli.run("best", "digits", status=2).stderr
    assert database_bytes(cli) == content


@pytest.mark.slow
def test_the_ui_corrects_a_moved_workspace_and_otherwise_writes_nothing(moved):
    search_run = champion(moved).tags["search"]
    with ui(moved, "search", ending=signal.SIGHUP) as (link, get):
        assert "best" in get("get-artifact", run_uuid=search_run, path="result.json").json()
    query = parse_qs(link.partition("?")[2])
    experiment_id = moved.mlflow.get_run(search_run).info.experiment_id
    assert len(moved.mlflow.search_runs([experiment_id], query["searchFilter"][0])) == 3
    assert len(mlflow.pyfunc.load_model(champion(moved).source).predict(np.zeros((3, 8, 8), np.uint8))) == 3

    tags = {"kind": "search", "search": "new", "metric": "global/acc", "varied": "train.epochs method.student"}
    record = RunRecord(moved.workspace / "new", "new", "new", {}, tags)
    with Tracker(Store.for_workspace(Workspace(moved.workspace))) as tracker, tracker.open_parent(record) as run_id:
        experiment = moved.mlflow.get_experiment_by_name("new")
    before = database_bytes(moved)
    with ui(moved, "new", ending=signal.SIGKILL) as (link, get):
        assert get("ajax-api/2.0/mlflow/runs/get", run_id=run_id).ok
    assert database_bytes(moved) == before
    assert link.endswith(f"viewStateShareKey={run_id}")
    columns = ["metrics.`global/acc`", "params.`train.epochs`", "params.`method.student`"]
    assert json.loads(experiment.tags[f"mlflow.sharedViewState.{run_id}"]) == {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{run_id}' and tags.kind = 'trial' and tags.state = 'complete'",
        "orderByKey": "metrics.`global/acc`",
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": columns,
    }
