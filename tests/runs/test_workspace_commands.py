"""A dry run, the status and cleaning."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import fbcc
from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output
from fbcc.cli.status import run as print_status
from fbcc.config.reading import parse_overrides
from fbcc.experiments import forecast, timing
from fbcc.methods.fbcc import FBCC
from fbcc.runs.workspace import cleaning, status
from fbcc.storage.workspace import Workspace
from tests.commands import Cli, wait_for
from tests.support import LOCAL, TINY

BRIEF = parse_overrides([*TINY, *LOCAL, "name=s", "method.assignment=heads", "scoring.spectral=false"])


@pytest.fixture(autouse=True)
def no_time_to_start(monkeypatch):
    monkeypatch.setattr(forecast, "_time_import", lambda: 0)


def test_a_dry_run_counts_each_shared_prefix_once_and_nothing_that_is_done(tmp_path, monkeypatch):
    monkeypatch.setattr(
        timing, "measure_all", lambda work, *_: [timing.RunCost([timing.TaskCost(10, 5, 1000)] * 3)] * len(work)
    )
    expected = fbcc.ablate(
        "student-count", BRIEF | {"seeds": 2}, workspace=tmp_path / "w", dry_run=True, price_per_hour=36
    )
    # M=2 and M=3 differ only in task 3, so a seed has 4 tasks of 2 epochs.
    assert [expected[key] for key in ("runs", "done", "seconds", "cost", "bytes")] == [
        4,
        0,
        200,
        2,
        4 * 3000 + 8 * 1000,
    ]
    assert not (tmp_path / "w").exists()
    fbcc.ablate("student-count", BRIEF | {"seeds": 1}, workspace=tmp_path / "w")
    expected = fbcc.ablate("student-count", BRIEF | {"seeds": 2}, workspace=tmp_path / "w", dry_run=True)
    assert [run["state"] for run in expected["plan"]] == ["done", "done", "to run", "to run"] and expected[
        "seconds"
    ] == 100


def test_a_dry_run_scales_the_steps_that_it_times_to_the_whole_run(tmp_path, monkeypatch):
    """On a clock that only a training step moves, by one second."""
    steps, step = [], FBCC.step
    monkeypatch.setattr(FBCC, "step", lambda *arguments: steps.append(1) or step(*arguments))
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: len(steps)))
    settings = BRIEF | {"train.first_epochs": 3, "train.batch_size": 8}
    expected = fbcc.train("digits", settings, workspace=tmp_path, dry_run=True)
    steps.clear()
    fbcc.train("digits", settings, workspace=tmp_path)
    assert expected["seconds"] == len(steps) > 20


def test_a_dry_run_expects_the_disk_that_the_run_takes(tmp_path):
    expected = fbcc.train("digits", BRIEF, workspace=tmp_path, dry_run=True)
    fbcc.train("digits", BRIEF, workspace=tmp_path)
    assert expected["bytes"] == pytest.approx(sum(file.stat().st_size for file in tmp_path.rglob("*")), rel=0.25)
    assert fbcc.train("digits", BRIEF, workspace=tmp_path, dry_run=True)["runs"] == 0


def test_a_dry_search_lists_its_trials_and_the_rounds_that_may_follow(tmp_path):
    settings = BRIEF | {"trials": 3, "select.top": 1, "select.seeds": 2, "select.rounds": 2}
    expected = fbcc.tune("digits", settings, workspace=tmp_path, dry_run=True)
    assert [run["state"] for run in expected["plan"]] == ["to run"] * (7 + 3 * 2) + ["if needed"] * 4
    assert expected["seconds"] < expected["most_seconds"] and not list(tmp_path.iterdir())


def test_cleaning_spares_running_and_unfinished_work_and_every_result(tmp_path):
    workspace = Workspace(tmp_path)
    result = fbcc.train("digits", BRIEF, workspace=tmp_path)
    fbcc.ablate("student-count", BRIEF | {"seeds": 1}, workspace=tmp_path)
    (shutil.copytree(workspace.run_folder("s"), workspace.run_folder("unfinished")) / "result.json").unlink()
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    planned = cleaning.list_spare(workspace)
    with storage.lock_for_writing(workspace.study_folder("s")):
        assert len(cleaning.list_spare(workspace)) == 1
        assert sorted(map(cleaning.free, planned)) == [False, False, True]
    assert all(map(cleaning.free, cleaning.list_spare(workspace))) and not cleaning.list_spare(workspace)

    gone = {file for file, content in before.items() if not file.exists() or file.read_bytes() != content}
    spare = {
        file for file in before if file.parent.name in ("checkpoints", "prefixes") and file.suffix == ".safetensors"
    }
    assert gone == {file for file in spare if "unfinished" not in file.parts}
    again = fbcc.train("digits", BRIEF | {"tracking.enabled": True}, workspace=tmp_path)
    assert again["seconds"] == result["seconds"] and not list(workspace.run_folder("s").glob("checkpoints/task-*"))
    assert len(Cli(tmp_path).mlflow.get_metric_history(again["run_id"], "loss/entropy")) == 6


def test_cleaning_deletes_only_fbccs_files_and_a_dry_run_lists_them_all(cli, tmp_path):
    def files():
        return {str(file) for file in tmp_path.rglob("*") if file.is_file()}

    fbcc.ablate("student-count", BRIEF | {"seeds": 1}, workspace=cli.workspace)
    run = next(cli.workspace.glob("studies/s/*/seed-0"))
    (tmp_path / "elsewhere/db").mkdir(parents=True)
    (cli.workspace / "data").symlink_to(tmp_path / "elsewhere")
    names = ["prefixes/mine.safetensors", f"prefixes/{'0' * 32}.safetensors", "prefixes/my.lock", "tools/env/.lock"]
    names += ["data/db/.lock", f"cache/decoded/{'0' * 24}/notes.txt", run / "checkpoints/task-mine.safetensors"]
    own = [cli.workspace / name for name in names]
    left = [run / ".lock", run / f".{'0' * 32}.partial"]
    for file in [*own, *left]:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()

    before, listed = files(), cli.run("clean", "--dry-run", "--json")
    paths = {path for item in json.loads(listed.stdout)["items"] for path in item["paths"]}
    assert files() == before and all(path.removeprefix(f"{cli.workspace}/") in listed.stderr for path in paths)
    cli.run("clean")
    assert before - files() == paths > set(map(str, left)) and all(file.exists() for file in own)


@pytest.mark.slow
def test_a_run_is_awaited_and_followed_from_another_process_until_it_is_killed(cli):
    watching = cli.start("status", "one", "--watch", "--json")
    assert "Waiting up to 120 s for it to begin" in watching.stderr.readline()
    training = cli.start("train", "digits", *TINY, *LOCAL, "train.epochs=100000", "name=one")
    folder = cli.workspace / "runs/one"
    try:
        wait_for(lambda: (folder / "identity.json").exists() and status.read_status(folder)["seconds_left"], training)
        wait_for(lambda: "The run one: running" in watching.stderr.readline(), watching)
    finally:
        training.kill()
        training.communicate()
    assert json.loads(watching.communicate(timeout=60)[0])["state"] == "stopped"


def test_watching_gives_up_on_work_that_never_begins(tmp_path, monkeypatch):
    monkeypatch.setattr("fbcc.cli.status.SECONDS_TO_BEGIN", 1)
    with pytest.raises(BadInput, match="there is nothing called 'typo'"):
        print_status("typo", True, str(tmp_path), Output(sys.stdout, as_json=False))


@pytest.mark.parametrize("words", [["ui"], ["best", "x"]])
def test_looking_in_an_unrelated_folder_makes_no_database(cli, tmp_path, words):
    assert "no workspace" in cli.run(*words, "--workspace", tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_the_status_imports_no_library_that_takes_seconds(tmp_path):
    fbcc.ablate("student-count", BRIEF | {"seeds": 1}, workspace=tmp_path)
    blocked = "torch=None, scipy=None, sklearn=None, pandas=None, mlflow=None, ray=None, matplotlib=None"
    program = f"import runpy, sys; sys.modules.update({blocked}); runpy.run_module('fbcc', run_name='__main__')"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, "status", "s", "--workspace", tmp_path], text=True
    )
    assert "The study s: complete" in printed
