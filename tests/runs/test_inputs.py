"""Results carry their inputs, and one command repeats them from a copy."""

import json
import shlex
import shutil

import pytest

from tests.commands import Cli
from tests.support import LOCAL, TINY, on_rows

LOSS = """
import fbcc
from helpers.sizes import SIZE

@fbcc.loss("mine")
def mine(step):
    return SIZE * step.features.square().mean()
"""


@pytest.fixture
def project(tmp_path):
    """A folder with settings, a plug-in with a helper, and data."""
    folder = tmp_path / "working_dir_files" / "my project"
    (folder / "helpers").mkdir(parents=True)
    (folder / "helpers/__init__.py").write_text("")
    (folder / "helpers/sizes.py").write_text("SIZE = 3\n")
    (folder / "my loss.py").write_text(LOSS)
    (folder / "base.yaml").write_text("# Mine.\nbase: digits\nplugins: [my loss.py]\nmethod.weights.mine: 2\n")
    (folder / "study.yaml").write_text("base: base.yaml\nseeds: 2\ngrid: {method.students: [2, 3]}\n")
    shutil.copy(on_rows()[1].partition("=")[2], folder / "rows.npz")
    return folder


WORDS = [*TINY, *LOCAL, "data.name=embeddings", "data.path=rows.npz", "teacher.width=32", "name=first"]


def repeated(command, result_folder, tmp_path):
    """From a copy of the inputs alone, in another workspace."""
    shutil.copytree(result_folder / "inputs", tmp_path / "copy/inputs")
    return Cli(tmp_path / "other").json(*shlex.split(command)[1:], cwd=tmp_path / "copy")


def test_a_run_of_a_ray_job_is_repeated_after_the_jobs_files_are_gone(cli, project, tmp_path):
    cli.env["RAY_JOB_CONFIG_JSON_ENV_VAR"] = "{}"
    first = cli.json("train", "base.yaml", *WORDS, cwd=project)
    kept = cli.workspace / "runs/first/inputs"
    for name in ("base.yaml", "my loss.py", "helpers/sizes.py"):
        assert (kept / name).read_bytes() == (project / name).read_bytes()
    pins = (kept / "versions.txt").read_text().splitlines()
    assert any(pin.startswith("torch==") for pin in pins) and not any(pin.startswith("fbcc") for pin in pins)

    shutil.rmtree(project)
    again = repeated(first["repeat"], kept.parent, tmp_path)
    assert (again["weights"], again["scores"]) == (first["weights"], first["scores"])
    # The file alone runs no code.
    refusal = cli.run("train", "inputs/repeat.yaml", cwd=tmp_path / "copy", status=2).stderr
    assert "method.weights.mine" in refusal


def test_a_study_is_repeated_and_data_that_lasts_is_not_copied(cli, project, tmp_path):
    first = cli.json("ablate", "study.yaml", *WORDS, cwd=project)
    folder = cli.workspace / "studies/first"
    assert not (folder / "inputs/data").exists()
    assert (folder / "inputs/study.yaml").read_text() == (project / "study.yaml").read_text()
    assert "inputs/repeat.yaml" in (folder / "report.html").read_text()
    (project / "helpers/sizes.py").write_text("SIZE = 1000\n")

    again = repeated(first["repeat"], folder, tmp_path)
    for ours, theirs in zip(first["variants"], again["variants"], strict=True):
        assert (ours["name"], ours["metrics"]["global/acc"]) == (theirs["name"], theirs["metrics"]["global/acc"])
    weights = [
        sorted(json.loads(file.read_text())["weights"] for file in root.glob("studies/*/*/seed-*/result.json"))
        for root in (cli.workspace, tmp_path / "other")
    ]
    assert weights[0] == weights[1] and len(weights[0]) == 4


def test_a_plug_in_that_is_named_as_a_module_is_kept_too(cli, project, tmp_path):
    (project / "helpers/loss.py").write_text(LOSS)
    program = f"""
import json, sys
sys.path.insert(0, {str(project)!r})
import fbcc
from fbcc.config.reading import parse_overrides
own = {{"plugins": ["helpers.loss"], "method.weights.mine": 2}}
print(json.dumps(fbcc.train("digits", parse_overrides({WORDS!r}) | own)))
"""
    first = json.loads(cli.python(program, cwd=project).stdout)
    shutil.rmtree(project / "helpers")
    assert repeated(first["repeat"], cli.workspace / "runs/first", tmp_path)["weights"] == first["weights"]
