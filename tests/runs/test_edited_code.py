"""One code's results are never passed off as another's."""

import json
import shutil
import sys

import pytest

import fbcc
from fbcc import BadInput, ContinualClusterer
from fbcc.basics.version import code_version
from fbcc.config import code, imports, plugins
from tests.forks import ROOT
from tests.planted import picture
from tests.support import LOCAL, TINY

BRIEF = {"data.per_class": 12, "data.tasks": [2], "train.epochs": 1, "scoring.spectral": False}
BRIEF |= {"scale.workers": 0, "tracking.enabled": False}
STUDENT = """
import fbcc
from torch import nn
@fbcc.student("mine")
def mine(channels, size, width):
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, width), nn.ReLU())
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A user's package that does not lie beside their plug-in. Returns the module that is furthest from it."""
    (folder := tmp_path / "lib/mine").mkdir(parents=True)
    (folder / "__init__.py").write_text("")
    (folder / "losses.py").write_text(
        "def term(x):\n    from .scales import SCALE\n    return (SCALE * x).cos().mean()"
    )
    (folder / "scales.py").write_text("SCALE = 1")
    (folder / "unused.py").write_text("")
    plugin = 'import fbcc\nfrom mine import losses\nfbcc.loss("mine")(lambda step: losses.term(step.features))'
    (tmp_path / "plug.py").write_text(plugin)
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield folder / "scales.py"
    forget_the_library()


def forget_the_library():
    """As a new process would."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
        del sys.modules[name]


def study_weights(folder, name):
    (folder / "study.yaml").write_text("variants: {whole: {}}\nseeds: 1\nplugins: [plug.py]\nmethod.weights.mine: 1")
    fbcc.ablate(folder / "study.yaml", BRIEF | {"name": name}, workspace=folder)
    return next(folder.glob(f"studies/{name}/*/seed-0/model/weights-*")).name


def test_an_edit_of_anything_that_a_plugin_imports_counts(library, tmp_path):
    before = study_weights(tmp_path, "before")
    forget_the_library()
    library.with_name("unused.py").write_text("EDITED = True")
    assert study_weights(tmp_path, "before") == before
    forget_the_library()
    library.write_text("SCALE = 30")
    with pytest.raises(BadInput, match=r"cannot resume, because the module mine\.scales was edited"):
        study_weights(tmp_path, "before")
    forget_the_library()
    assert study_weights(tmp_path, "after") != before


def test_a_module_that_was_edited_after_its_import_leaves_nothing_to_reuse(library, tmp_path, caplog):
    before = study_weights(tmp_path, "before")
    library.write_text("SCALE = 30")
    assert study_weights(tmp_path, "still the old code") == before and "edited since it was imported" in caplog.text
    forget_the_library()
    assert study_weights(tmp_path, "restarted") != before


def test_a_notebooks_definition_depends_on_the_modules_that_it_uses(library, tmp_path):
    script = (
        'import fbcc, mine.losses\n@fbcc.loss("mine")\ndef loss(step):\n    return mine.losses.term(step.features)\n'
    )
    (tmp_path / "script.py").write_text(script)
    exec(compile(script, tmp_path / "script.py", "exec"), {"__name__": "__main__"})
    plugins.load([])
    assert set(plugins.list_loaded()[0].imported) == {"mine", "mine.losses", "mine.scales"}


def test_an_installed_package_counts_whole_unless_fbcc_stands_on_it():
    names = imports.parse_imports("import os, torch.nn, missing\nfrom yaml.loader import SafeLoader")
    assert imports.find_dependencies(names) == ["yaml"] and len(imports.find_module_files("yaml")) > 5


def test_a_worker_with_other_code_than_its_driver_is_noticed(library, tmp_path):
    plugins.load([str(tmp_path / "plug.py")])
    planned = code.compute_digests(plugins.list_loaded())
    assert not code.find_mismatches(planned)
    library.with_name("losses.py").write_text("term = None")
    assert code.find_mismatches(planned | {code.FBCC_SOURCE: "other"}) == [code.FBCC_SOURCE, "the module mine.losses"]


@pytest.mark.slow
def test_an_edit_of_fbcc_stops_a_resume_and_a_new_release_does_not(cli, tmp_path):
    def train(status=0):
        words = ["train", "digits", *TINY, *LOCAL, "data.tasks=[2]", "name=x", "--json"]
        environment = cli.env | {"PYTHONPATH": str(tmp_path)}
        return cli.run(*words, status=status, env=environment, cwd=tmp_path, new_process=True)

    def append(file, line):
        (tmp_path / "fbcc" / file).write_text((ROOT / "fbcc" / file).read_text() + line)

    first = cli.json("train", "digits", *TINY, *LOCAL, "data.tasks=[2]", "name=x")
    shutil.copytree(ROOT / "fbcc", tmp_path / "fbcc")
    append("losses/contrastive.py", "EDITED = True\n")
    assert f"the source of fbcc {fbcc.__version__} was edited" in train(status=2).stderr
    append("basics/version.py", '__version__ = "9.0.0"\n')
    assert json.loads(train().stdout)["versions"] == first["versions"] == [code_version()]


def test_a_stored_model_opens_after_a_harmless_edit_of_its_plugin_and_not_after_another(tmp_path):
    (file := tmp_path / "student.py").write_text(STUDENT)
    settings = {"plugins": [str(file)], "method.student": "mine", "train.epochs": 1}
    images = [picture(kind, seed) for kind in (0, 1) for seed in range(10)]
    model = ContinualClusterer(2, "digits", settings).fit(images)
    model.save(tmp_path / "m")
    file.write_text(f"{STUDENT}# A remark.\n")
    assert (ContinualClusterer.load(tmp_path / "m", [file]).predict_proba(images) == model.predict_proba(images)).all()
    file.write_text(STUDENT.replace("ReLU", "Tanh"))
    with pytest.raises(BadInput, match="no longer gives the answers that it gave, because the plug-in student mine"):
        ContinualClusterer.load(tmp_path / "m", [file])
