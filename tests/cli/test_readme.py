"""The README's commands, typed into a shell as they stand, with settings added to make them small."""

import csv
import json
import re
import shlex
import shutil
import subprocess

import pytest

import fbcc
from tests.support import PATH, ROOT, TINY, write_pictures

pytestmark = pytest.mark.slow
COMMANDS = re.findall(r"^fbcc (\w+)(.*?) *(?:#.*)?$", (ROOT / "README.md").read_text(), re.MULTILINE)
TESTED_IN_A_BROWSER = "ui"


def test_the_readmes_commands(cli, tmp_path, weights_file):
    for folder, kinds in {"january": range(4), "june": (4, 5), "new": range(6)}.items():
        write_pictures(tmp_path / "photos" / folder, kinds)
    brief = [*TINY, "data.tasks=[2,2]", "train.epochs=1", "scale.workers=0"]
    smaller = {
        "train": brief,
        "tune": [*TINY, "data.tasks=5", "train.epochs=1", "trials=2", "select.top=1", "select.seeds=1"],
        "best": [],
        "status": [],
        "ablate": [*brief, "seeds=1", "tracking.enabled=false"],
        "bench": ["teacher.arch=small", "method.student=small", "train.batch_size=8", "--rounds=1", "--seconds=0.1"],
        "learn": ["teacher.arch=test_resnet", f"teacher.pretrained={weights_file}"],
        "predict": [],
    }
    assert {verb for verb, _ in COMMANDS} == {*smaller, TESTED_IN_A_BROWSER}
    for verb, rest in COMMANDS:
        if verb != TESTED_IN_A_BROWSER:
            line = f"fbcc {verb}{rest} {shlex.join(smaller[verb])}"
            done = subprocess.run(line, shell=True, cwd=tmp_path, env=cli.env | {"PATH": PATH}, capture_output=True)
            assert done.returncode == 0, (line, done.stderr.decode()[-2000:])
    assert cli.json("train", tmp_path / "best.yaml", "scale.workers=0")["config"]["data"]["per_class"] == 20
    assert len((tmp_path / "clusters.csv").read_text().splitlines()) == 1 + 6 * 12
    assert "<img" in (tmp_path / "june.html").read_text()


def test_the_worked_example_of_curating(cli, tmp_path, weights_file):
    for folder, kinds in {"january": range(4), "june": (0, 5), "new": range(4)}.items():
        write_pictures(tmp_path / "photos" / folder, kinds)

    def run(script, *program):
        done = subprocess.run(
            [*program, script], cwd=tmp_path, env=cli.env | {"PATH": PATH}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    learn, rest, python = re.findall(
        r"```(?:sh|python)\n(.*?)\n```", (ROOT / "docs/curating.md").read_text(), re.DOTALL
    )
    run(f"{learn} --clusters 4 teacher.arch=test_resnet teacher.pretrained={weights_file}", "sh", "-ec")
    origin = json.loads((tmp_path / "shop/model.json").read_text())["origin"]
    (tmp_path / "fbcc-edits.json").write_text(json.dumps({"model": origin, "names": {0: "pears"}, "merges": [[0, 1]]}))
    run(rest, "sh", "-ec")
    rows = list(csv.DictReader((tmp_path / "new.csv").read_text().splitlines()))
    assert run(python, "python", "-c").split() == [row["cluster"] for row in rows]
    assert {row["cluster"] for row in rows} == {"0", "2", "3"} and (tmp_path / "sorted/pears").is_dir()


def test_the_worked_example_of_research(cli, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    brief = ["data.per_class=20", "train.epochs=1", "train.batch_size=16", "scale.workers=0", "tracking.enabled=false"]
    smaller = {"train": brief, "tune": [*brief, "trials=2", "select.top=1", "select.seeds=1", "select.rounds=1"]}
    smaller |= {"best": [], "ablate": [*brief, "seeds=1"]}
    commands = re.findall(r"^fbcc (\w+)(.*)$", (ROOT / "docs/researching.md").read_text(), re.MULTILINE)
    assert [verb for verb, _ in commands] == list(smaller)
    for verb, rest in commands:
        line = f"fbcc {verb}{rest} {shlex.join(smaller[verb])}"
        done = subprocess.run(line, shell=True, cwd=tmp_path, env=cli.env | {"PATH": PATH}, capture_output=True)
        assert done.returncode == 0, (line, done.stderr.decode()[-2000:])
    runs = fbcc.results(cli.workspace)
    assert "separable" in set(runs["method.student"]) and list(runs.state[runs.group == "why"]) == ["complete"] * 4
