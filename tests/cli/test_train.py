import json
import os
import pty
import re
from contextlib import suppress

import mlflow.pyfunc
import numpy as np
import pytest

from tests.planted import write_pictures
from tests.support import LOCAL, TINY


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["digits", "train.epoch=3"], "Did you mean train.epochs?"),
        (["digits", "method.student=squeezenet1_1"], "cannot take 16x16"),
        (["digits", "scale.workers=60", "scale.cpus=64"], "ask for 60 workers with 64 cores"),
    ],
)
def test_bad_input_exits_2_before_ray_starts(cli, words, cause):
    done = cli.run("train", *words, "--json", status=2)
    assert cause in done.stderr and done.stdout == ""
    assert "Traceback" not in done.stderr and "Starting Ray" not in done.stderr
    assert not (cli.workspace / "runs").exists()


def test_a_run_is_recorded_once_however_often_it_is_resumed(cli):
    words = ["train", "digits", *TINY, "scale.workers=0", "scoring.spectral=true", "name=one"]
    result = cli.json(*words)
    assert [len(row) for row in result["scores"]["known"]["matrix"]] == [1, 2, 3]
    assert {"teacher", "students", "heads", "total"} <= result["parameters"].keys()
    again = cli.run(*words)
    assert re.search(r"after task 3( +\d+\.\d){3}", again.stdout)
    assert "seed was 0, now 1" in cli.run(*words, "seed=1", status=2).stderr

    (run,) = cli.mlflow_runs()
    assert (run.info.run_id, run.info.status, run.info.run_name) == (result["run_id"], "FINISHED", "one")
    assert run.data.params["method.students"] == "3" and {"code.version", "data.fingerprint"} <= run.data.tags.keys()

    def history(name):
        return [(metric.step, metric.value) for metric in cli.mlflow.get_metric_history(run.info.run_id, name)]

    for protocol, score in result["scores"].items():
        assert history(f"{protocol}/task_2") == [(2, score["matrix"][1][1]), (3, score["matrix"][2][1])]
    assert [step for step, _ in history("loss/distillation")] == [3, 4, 5, 6]
    assert [step for step, _ in history("images_per_second")] == [1, 2, 3, 4, 5, 6]
    assert history("parameters/total")[-1] == (3, result["parameters"]["total"])

    files = cli.workspace / "artifacts" / run.info.run_id / "artifacts"
    assert len(json.loads((files / "scores.json").read_text())["data"]) == 6 * len(result["scores"])
    assert len(list((files / "matrices").glob("*.png"))) == len(result["scores"])
    assert len(mlflow.pyfunc.load_model(str(files / "model")).predict(np.zeros((5, 8, 8), np.uint8))) == 5
    assert cli.json("train", files / "config.yaml", "name=two", *LOCAL)["scores"] == result["scores"]


def test_divergence_exits_1_and_names_the_term(cli):
    done = cli.run("train", "digits", *TINY, "method.weights.clustering=1e39", "scale.workers=0", status=1)
    assert "the clustering loss is not finite in task 1" in done.stderr and "Traceback" not in done.stderr
    assert [run.info.status for run in cli.mlflow_runs()] == ["FAILED"]


def test_unlabelled_folders_get_label_free_scores_and_a_terminal_gets_a_bar(cli, tmp_path):
    folders = [write_pictures(tmp_path / f"task {task}", [2 * task, 2 * task + 1]) for task in (0, 1)]
    words = [
        "data.name=folder",
        f"data.path={json.dumps(list(map(str, folders)))}",
        "data.clusters=2",
        "train.epochs=20",
    ]
    screen, terminal = pty.openpty()
    process = cli.start("train", "digits", *words, *LOCAL, "--json", stderr=terminal, env=cli.env | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    assert set(json.loads(process.communicate()[0])["scores"]) == {
        "label_free",
        "heads/label_free",
        "experts/label_free",
    }
    assert re.search(r"task \d/2  epoch \d+/20  0:00:\d\d left", shown.decode()) and "━" in shown.decode()
