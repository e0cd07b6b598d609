import subprocess
import sys

import pytest

from fbcc import settings
from fbcc.config import PRESETS, ScaleSettings, make_config, preset_settings
from fbcc.errors import BadInput
from fbcc.runtime.placement import Nodes, place
from tests.support import LOCAL, ROOT, TINY, tiny, write_pictures


@pytest.mark.parametrize("preset", [path.stem for path in PRESETS.glob("*.yaml")])
def test_presets_survive_being_written_out(preset, tmp_path):
    config = make_config(preset_settings(preset))
    (tmp_path / "a.yaml").write_text(settings.to_yaml(config.model_dump(mode="json")))
    assert make_config(preset_settings(str(tmp_path / "a.yaml"))) == config
    assert (config.method.flat().get("assignment") == "heads") == preset.startswith("paper-")


def test_names_may_hold_accents_and_vowel_signs():
    assert [make_config({"name": name}).name for name in ("e\u0301te\u0301", "हिन्दी")] == ["\xe9t\xe9", "हिन्दी"]


def test_files_as_people_save_them(tmp_path):
    text = 'base: digits\nname: 007\nmethod.lr.student: 1e-2\ntrain:\n  epochs: "3"\n'
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "設定.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        config = make_config(preset_settings(str(tmp_path / "設定.yaml")))
        assert (config.name, config.method.lr.student, config.train.epochs, config.data.size) == ("007", 0.01, 3, 16)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: seed is set twice"),
        ("train.epochs: 1\ntrain: {epochs: 2}", "train.epochs is set twice"),
        ("train:\n\tepochs: 2", "line 2"),
        ("method:\n  lr:\n    student: 0,01", "method.lr.student=0,01"),
        ("a: &x [1]\nb: [*x, *x]", "aliases are not allowed"),
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
        ("base: a.yaml", "its own base"),
        ("- 1", "key: value"),
        ("#" * 2_000_000, "larger than"),
    ],
    ids=range(9),
)
def test_bad_files_name_the_place(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        make_config(preset_settings(str(tmp_path / "a.yaml")))


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("method.studnets=3", "Did you mean method.students"),
        ("epochs=3", "Did you mean train.epochs"),
        ("method.students=1", "method.students=1: .*greater than or equal to 2"),
        ("method.weights.entropy=nan", "finite"),
        ("data.holdout=1", "less than 1"),
        ("name=../up", "a name becomes a folder"),
        ("train.epochs", "expected key=value"),
    ],
)
def test_bad_words(word, message):
    with pytest.raises(BadInput, match=message):
        tiny(word)


def test_placement():
    assert place(ScaleSettings(workers=2), [Nodes(8, 0)], alone=True)[:3] == (2, 4, 0)
    assert place(ScaleSettings(gpu="0.25"), [Nodes(8, 1)]).room_in([Nodes(8, 1)]) == 4
    mixed = [Nodes(0, 0), Nodes(4, 1, number=3), Nodes(48, 4)]
    assert place(ScaleSettings(workers=7), mixed).gpus == 1
    assert place(ScaleSettings(workers=9, min_workers=2), mixed).fewest == 2
    for too_much in ({"workers": 8}, {"workers": 5, "cpus": 5}, {"cpus": 49, "gpu": False}):
        with pytest.raises(BadInput, match="at its largest, has room for"):
            place(ScaleSettings(**too_much), mixed)


@pytest.mark.slow
def test_training_and_prediction_need_no_ray_mlflow_or_optuna(tmp_path):
    program = (
        "import runpy, sys; sys.modules.update(ray=None, mlflow=None, optuna=None); "
        "runpy.run_module('fbcc', run_name='__main__')"
    )
    train = ["train", "digits", *TINY, *LOCAL, "name=bare", "--workspace", tmp_path]
    for words in (train, ["predict", tmp_path / "runs/bare/model", write_pictures(tmp_path / "new", [0])]):
        done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == 0, done.stderr


def test_naming_a_method_brings_its_own_defaults_and_sets_the_others_aside():
    digits = preset_settings("digits")
    lump = make_config(digits, {"method.students": 2}, {"method.name": "lump", "method.buffer": 9}).method
    assert (lump.buffer, lump.optimiser) == (9, digits["methods.lump.optimiser"])
    back = make_config(digits, {"method.students": 2}, {"method.name": "lump"}, {"method.name": "fbcc"}).method
    assert (back.students, back.student) == (2, digits["method.student"])
    published = make_config(preset_settings("paper-cifar10"), {"method.name": "cassle", "method.base": "byol"}).method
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
        make_config(preset_settings("digits"), settings.read_words(words.split()))
