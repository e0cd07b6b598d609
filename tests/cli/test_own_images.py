import base64
import csv
import io
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress

import pytest

from fbcc import ContinualClusterer
from fbcc.model import folder as model_folder
from fbcc.tracking import served
from tests.commands import PATH, free_port, wait_for
from tests.planted import picture, write_pictures

SMALL = ["--preset", "digits", "train.epochs=30"]
PRINTS_EACH_STEP = """
from torch.optim.optimizer import register_optimizer_step_post_hook
register_optimizer_step_post_hook(lambda *arguments: print("takes a step"))
"""


def contents(folder):
    """But for when it was made."""
    return {
        path.name: re.sub(rb'"(time|id|origin|checksum)": ".*"', b"", path.read_bytes())
        for path in folder.glob("[!.]*")
    }


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=[pytest.mark.slow, pytest.mark.cluster])])
def test_learn_twice_then_predict_unseen_images(workers, cli, tmp_path, request):
    if workers:
        cli.env |= request.getfixturevalue("shared_ray")
    model, first, second = (
        tmp_path / "model",
        write_pictures(tmp_path / "a", [0, 1], 30),
        write_pictures(tmp_path / "b", [2, 3, 4], 30),
    )
    assert cli.json("learn", model, first, "--clusters", 2, *SMALL)["sizes"] == [30, 30]
    shutil.rmtree(first)
    words = ["--clusters", "auto", f"scale.workers={workers}", "--gallery", tmp_path / "b.html"]
    added = cli.json("learn", model, second, *words)
    assert (added["task"], added["clusters"]) == (2, [2, 3, 4])
    assert (tmp_path / "b.html").read_text().count(".png") == 2 * 90  # A name and a link.

    new = write_pictures(tmp_path / "=new", range(5), count=3, first_seed=100)
    picture(9, 0).save(new / '<b>"猫", x.png')
    (new / "broken.jpg").write_bytes(b"")
    words = ["predict", model, "=new", "--out", "found.csv", "--gallery", "found.html"]
    assert "broken.jpg" in cli.run(*words, cwd=tmp_path, status=2).stderr and not (tmp_path / "found.csv").exists()
    cli.run(*words, "--skip-damaged", cwd=tmp_path)
    *rows, stranger = csv.DictReader(io.StringIO((tmp_path / "found.csv").read_text()))
    assert list(stranger)[:4] == ["path", "task", "cluster", "confidence"]
    assert (stranger["path"], stranger["unfamiliar"]) == ('./=new/<b>"猫", x.png', "True")
    assert [row["task"] for row in rows] == ["1"] * 6 + ["2"] * 9
    assert len({(row["path"][7], row["cluster"]) for row in rows}) == len({row["cluster"] for row in rows}) == 5
    assert "<b>" not in (tmp_path / "found.html").read_text() and "%3Cb%3E" in (tmp_path / "found.html").read_text()


@pytest.mark.slow
def test_refused_concurrent_and_killed_calls_leave_the_model_as_it_was(cli, tmp_path):
    model, images = tmp_path / "model", write_pictures(tmp_path / "a", [0, 1])
    assert "too few for 99" in cli.run("learn", model, images, "--clusters", 99, status=2).stderr
    cli.run("learn", model, images, "--clusters", 2, *SMALL, "method.weights.entropy=1e39", status=1)
    assert not model.exists()
    ContinualClusterer(2, "digits", {"train.epochs": 1}).fit(write_pictures(tmp_path / "first", [2, 3])).save(model)
    before = contents(model)

    slow = cli.start("learn", model, images, "--clusters", 2, "train.epochs=1000000")
    try:
        wait_for(lambda: "epoch" in slow.stderr.readline(), slow)
        assert "another fbcc process" in cli.run("learn", model, images, "--clusters", 2, status=2).stderr
    finally:
        slow.kill()
        slow.communicate()
    assert contents(model) == before
    assert cli.json("learn", model, images, "--clusters", 2)["task"] == 2


@pytest.mark.slow
def test_mlflow_models_serve(tmp_path):
    images = [picture(kind, seed) for seed in range(12) for kind in (0, 1)]
    clusterer = ContinualClusterer(2, "digits", {"train.epochs": 10}).fit(images)
    clusterer.save(tmp_path / "model")
    served.package(model_folder.load(tmp_path / "model"), tmp_path / "packaged")
    port = free_port()
    command = ["mlflow", "models", "serve", "-m", tmp_path / "packaged", "--env-manager", "local", "-p", str(port)]
    server = subprocess.Popen(command, env=os.environ | {"PATH": PATH}, start_new_session=True)

    def ask(inputs):
        body = json.dumps({"inputs": inputs}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return [row["cluster"] for row in json.load(reply)["predictions"]]

    def encoded(image):
        image.save(content := io.BytesIO(), "PNG")
        return base64.b64encode(content.getvalue()).decode()

    def first_answer():
        with suppress(ConnectionError, urllib.error.URLError):
            return ask([encoded(images[0])])

    try:
        assert wait_for(first_answer, server, seconds=120) == clusterer.predict(images[:1]).tolist()
        assert ask([encoded(image) for image in images]) == clusterer.predict(images).tolist()
        images[0].save(tmp_path / "private.png")
        with pytest.raises(urllib.error.HTTPError, match="400"):
            ask([str(tmp_path / "private.png")])
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_class_folders_are_learned_and_predicted_by_name(cli, tmp_path):
    names, model = ["=cat", "<b>犬", "007", "zebra"], tmp_path / "model"
    for kind, name in enumerate(names):
        write_pictures(tmp_path / "ab"[kind // 2] / name, [kind], 20)
    loose = write_pictures(tmp_path / "new", range(4), count=2, first_seed=100)
    assert "learns from labels" in cli.run("learn", model, loose, *SMALL, "method.name=fnc2", status=2).stderr
    assert cli.json("learn", model, tmp_path / "a", *SMALL, "method.name=fnc2")["classes"] == ["<b>犬", "=cat"]
    assert "already learned the class" in cli.run("learn", model, tmp_path / "a", status=2).stderr
    shutil.rmtree(tmp_path / "a")
    cli.run("learn", model, tmp_path / "b", "--clusters", 2)

    page, table = tmp_path / "found.html", tmp_path / "found.csv"
    rows = cli.json("predict", model, loose, "--out", table, "--gallery", page)["predictions"]
    expected = [name for name in names for _ in range(2)]
    assert [row["class"] for row in rows] == expected == ContinualClusterer.load(model).predict(loose).tolist()
    assert served.ServedModel(model).predict([picture(3, 200)])["class"].tolist() == ["zebra"]
    assert ",'=cat" in table.read_text() and "\\u003cb\\u003e\\u72ac" in page.read_text()


def test_a_killed_learn_resumes_and_ends_as_an_unbroken_one(cli, tmp_path):
    images, model = write_pictures(tmp_path / "a", [0, 1]), tmp_path / "model"
    words = [images, "--clusters", 2, *SMALL, "train.epochs=60", "train.checkpoint_seconds=0"]
    killed = cli.start("learn", model, *words)
    wait_for(lambda: list(model.glob(".learning/*/checkpoints/task-0001-epoch-00002*")), killed)
    killed.kill()
    killed.communicate()
    (tmp_path / "count.py").write_text(PRINTS_EACH_STEP)
    resumed = cli.run("learn", model, *words, f"plugins={tmp_path}/count.py").stderr
    assert 0 < resumed.count("takes a step") <= 2 * (60 - 20)  # FBCC has two optimisers, and an epoch is one batch.
    assert not (model / ".learning").exists()
    cli.run("learn", tmp_path / "unbroken", *words)
    assert contents(model) == contents(tmp_path / "unbroken")


def test_a_shells_pattern_and_a_name_that_is_not_utf8(cli, tmp_path):
    files = sorted(write_pictures(tmp_path / "a=b", [0, 1], 3).iterdir())
    files.append(shutil.copy(files[0], tmp_path / os.fsdecode(b"caf\xe9.png")))
    assert sum(cli.json("learn", tmp_path / "m", *files, "--clusters", 2, *SMALL, "method.name=pixels")["sizes"]) == 7
    printed = cli.run("predict", tmp_path / "m", *files, errors="surrogateescape").stdout
    assert [row["path"] for row in csv.DictReader(printed.splitlines())] == list(map(str, files))
