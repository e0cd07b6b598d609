import subprocess
import sys

import pytest

from fbcc.basics.errors import BadInput
from fbcc.config.layers import PRESETS, load_preset
from fbcc.config.reading import parse_overrides, to_yaml
from fbcc.runs.config import make_config
from tests.forks import ROOT
from tests.planted import write_pictures
from tests.support import LOCAL, TINY, tiny


@pytest.mark.parametrize("preset", [path.stem for path in PRESETS.glob("*.yaml")])
def test_presets_survive_being_written_out(preset, tmp_path):
    config = make_config(load_preset(preset))
    (tmp_path / "a.yaml").write_text(to_yaml(config.model_dump(mode="json")))
    assert make_config(load_preset(str(tmp_path / "a.yaml"))) == config
    assert (config.method.flat().get("assignment") == "heads") == preset.startswith("paper-")


def test_names_may_hold_accents_and_vowel_signs():
    assert [make_config({"name": name}).name for name in ("e\u0301te\u0301", "हिन्दी")] == ["\xe9t\xe9", "हिन्दी"]


@pytest.mark.slow
def test_training_and_prediction_need_no_ray_mlflow_or_optuna(tmp_path):
    program = (
        "import runpy, sys; sys.modules.update(ray=None, mlflow=None, optuna=None); "
        "sys.modules.update(pi_heif=None, tifffile=None, faiss=None, onnxruntime=None, starlette=None); "
        "runpy.run_module('fbcc', run_name='__main__')"
    )
    train = ["train", "digits", *TINY, *LOCAL, "name=bare", "--workspace", tmp_path]
    for words in (train, ["predict", tmp_path / "runs/bare/model", write_pictures(tmp_path / "new", [0])]):
        done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == 0, done.stderr


def test_naming_a_method_brings_its_own_defaults_and_sets_the_others_aside():
    digits = load_preset("digits")
    lump = make_config(digits, {"method.students": 2}, {"method.name": "lump", "method.buffer": 9}).method
    assert (lump.buffer, lump.optimiser) == (9, digits["methods.lump.optimiser"])
    back = make_config(digits, {"method.students": 2}, {"method.name": "lump"}, {"method.name": "fbcc"}).method
    assert (back.students, back.student) == (2, digits["method.student"])
    published = make_config(load_preset("paper-cifar10"), {"method.name": "cassle", "method.base": "byol"}).method
    assert (published.optimiser, published.learning_rate, published.hidden) == ("lars", 1.0, 4096)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("method.name=lumb", "there is no 'lumb'. Did you mean lump"),
        ("method.name=lump method.students=3", "students is a setting of fbcc, not of lump"),
        ("method.name=lump method.base=byol", "method.base=byol: Input should be 'simsiam' or 'barlow'"),
        ("method.name=lump method.bufer=3", "Did you mean method.buffer"),
        ("methods.lump.bufer=3", "Did you mean methods.lump.buffer"),
        ("method.name=ccl teacher.pretrained=resnet18", "ccl trains its network: set teacher.fine_tune=true"),
    ],
)
def test_a_setting_that_the_method_lacks_is_refused(words, message):
    with pytest.raises(BadInput, match=message):
        make_config(load_preset("digits"), parse_overrides(words.split()))


def test_a_frozen_teacher_is_a_method_of_its_own():
    photos = load_preset("photos")
    for words, name in [({}, "frozen"), ({"method.name": "frozen"}, "frozen"), ({"teacher.fine_tune": True}, "fbcc")]:
        assert make_config(photos, words).method.name == name
    for words in ({"method.name": "fbcc"}, {"method.students": 5}):
        method = make_config(photos, words).method
        assert (method.name, method.student, method.assignment) == ("fbcc", "small", "gaussians")
    with pytest.raises(BadInput, match=r"frozen needs teacher.pretrained"):
        tiny("method.name=frozen")
