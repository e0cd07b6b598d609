"""`fbcc rm`, and the list of work that it is chosen from."""

import itertools
import shutil
from pathlib import Path

import pytest

import fbcc
from fbcc import storage
from fbcc.runs.workspace import removing
from fbcc.storage.workspace import Workspace
from tests.commands import Cli
from tests.support import Stop

QUICK = {"method.name": "pixels", "data.per_class": 30, "data.tasks": [2, 2], "scale.workers": 0}
QUICK |= {"scoring.spectral": False}
SEARCH = {"space": {"data.size": [8, 6]}, "select": {"top": 1, "seeds": 2, "rounds": 1, "floor": False}}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run, a search with a champion, and a study of its winner."""
    workspace = tmp_path_factory.mktemp("work") / "workspace"
    fbcc.train("digits", QUICK | {"name": "lone"}, workspace=workspace)
    fbcc.tune(SEARCH, QUICK | {"name": "first"}, workspace=workspace)
    fbcc.ablate("winners", {"searches": ["first"], "seeds": 2, "name": "check"}, workspace=workspace)
    return workspace


@pytest.fixture
def cli(original, tmp_path):
    return Cli(shutil.copytree(original, tmp_path / "copy"))


def list_files(folder):
    return {str(file) for file in folder.rglob("*") if file.is_file() and "mlflow.db" not in file.name}


def test_the_status_lists_the_newest_first_with_its_data_method_and_outcome(cli):
    header, *rows = (line.split(None, 6) for line in cli.run("status").stdout.splitlines())
    assert header == ["name", "kind", "began", "data", "method", "outcome"]
    assert [(row[0], row[4], row[5]) for row in rows] == [
        (name, "digits", "pixels") for name in ("check", "first", "lone")
    ]
    assert "base preset" in rows[1][6] and rows[2][6].startswith("global/acc")
    assert "Command: fbcc train digits method.name=pixels" in cli.run("status", "lone").stdout


def test_experiments_are_named_after_the_work_and_its_data(cli):
    names = {experiment.name for experiment in cli.mlflow.search_experiments()}
    assert names == {"Default", "digits", "first on digits", "winners on digits"}


def test_it_lists_asks_and_then_deletes_only_what_fbcc_made(cli, tmp_path):
    study = cli.workspace / "studies/check"
    (tmp_path / "elsewhere").mkdir()
    own = [study / "notes.txt", study / "my plot.svg", next(study.glob("*/seed-*")) / "model/labels.json"]
    for file in [*own, tmp_path / "elsewhere/result.json"]:
        file.write_text("mine")
    (study / "inputs/linked").symlink_to(tmp_path / "elsewhere")
    before, runs = list_files(tmp_path), {run.info.run_id for run in cli.mlflow_runs()}

    listed = cli.json("rm", "check", "lone", "--dry-run")["work"]
    answer = tmp_path / "elsewhere/result.json"  # It holds no "y".
    with answer.open() as stdin:
        assert "4 runs in MLflow" in cli.run("rm", "check", stdin=stdin, status=1, new_process=True).stderr
    assert list_files(tmp_path) - {str(cli.workspace / ".mlflow.lock")} <= before <= list_files(tmp_path)

    cli.run("rm", "check", "lone", "--yes")
    gone, run_ids = before - list_files(tmp_path), {run_id for work in listed for run_id in work["run_ids"]}
    artifacts = {file for file in before if run_ids & set(Path(file).parts)}
    assert gone == {path for work in listed for path in work["paths"]} | artifacts and artifacts
    assert list_files(study) == set(map(str, own)) and not (cli.workspace / "runs/lone").exists()
    assert runs - {run.info.run_id for run in cli.mlflow_runs()} == run_ids
    assert [work["name"] for work in cli.json("status")["work"]] == ["first"]

    fbcc.train("digits", QUICK | {"name": "lone", "seed": 5}, workspace=cli.workspace)
    assert not run_ids & {run.info.run_id for run in cli.mlflow_runs()}


def test_it_refuses_work_that_runs_or_is_needed(cli):
    def refuse(*names):
        with pytest.raises(fbcc.BadInput) as refusal:
            removing.plan_removals(names, Workspace(cli.workspace))
        return str(refusal.value)

    with storage.lock_for_writing(cli.workspace / "runs/lone"):
        assert "the run lone is running" in refuse("check", "lone")
    assert "the study check needs the search first" in refuse("first")
    assert "version 1 of the registered model search needs the search first" in refuse("first", "check")
    assert "nothing called '..'" in refuse("..")
    cli.mlflow.delete_model_version("search", "1")
    cli.run("rm", "first", "check", "--yes")
    assert not [*cli.workspace.glob("searches/*"), *cli.workspace.glob("studies/*")]


@pytest.mark.parametrize("share", [0.1, 0.6, 0.97])
def test_after_a_kill_the_work_cannot_resume_and_can_be_removed_again(cli, monkeypatch, share):
    workspace, unlink, count = Workspace(cli.workspace), Path.unlink, itertools.count()
    (removal,) = removing.plan_removals(["check"], workspace)

    def unlink_until_killed(path, **options):
        if path in removal.files and next(count) == int(share * len(removal.files)):
            raise Stop
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(Path, "unlink", unlink_until_killed)
        removing.remove([removal], workspace)
    assert cli.json("status", "check")["state"] == "half removed"
    with pytest.raises(fbcc.BadInput, match="half removed"):
        fbcc.ablate("winners", {"searches": ["first"], "name": "check"}, workspace=cli.workspace)
    removing.remove(removing.plan_removals(["check"], workspace), workspace)
    assert not removal.folder.exists()
