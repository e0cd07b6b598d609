from pathlib import Path

import numpy as np
import pytest

from fbcc.basics.errors import BadInput
from fbcc.config.layers import load_preset
from fbcc.config.reading import flatten_overrides
from fbcc.runs.config import make_config
from tests.support import tiny


def test_files_as_people_save_them(tmp_path):
    text = 'base: digits\nname: 007\nmethod.lr.student: 1e-2\ntrain:\n  epochs: "3"\n'
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "設定.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        config = make_config(load_preset(str(tmp_path / "設定.yaml")))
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
        make_config(load_preset(str(tmp_path / "a.yaml")))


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


def test_a_dictionary_may_hold_what_a_notebook_has_at_hand():
    given = {"data": {"tasks": (2, np.int64(3)), "path": Path("a")}, "method.weights.entropy": np.float32(0.5)}
    assert flatten_overrides(given) == {"data.tasks": [2, 3], "data.path": "a", "method.weights.entropy": 0.5}
    with pytest.raises(BadInput, match="must be a dictionary"):
        flatten_overrides({"seed": object()})
