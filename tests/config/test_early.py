import json
import subprocess
import sys

import pytest

from fbcc.basics.errors import BadInput
from fbcc.config import early
from fbcc.config.reading import read_words
from fbcc.config.schema import fields
from fbcc.methods.registry import method_settings
from fbcc.runs.config import make_config

VALUES = ["0", "1", "-1", "2", "0.5", "1e3", "nan", "true", "auto", "many", "null", "", "[1,2]", "[[a]]"]


def refusal(check, *arguments):
    try:
        check(*arguments)
    except BadInput as error:
        return str(error)


def test_it_refuses_only_what_the_full_check_does():
    refused = 0
    for key in json.loads(early.TYPES.read_text()):
        owners = [name for name, own in method_settings().items() if key in fields(own, "method.")] or ["fbcc"]
        for given in (read_words([f"{key}={value}"]) for value in VALUES):
            if refusal(early.refuse_faults, None, given):
                refused += 1
                assert all(refusal(make_config, {"method.name": name} | given) for name in owners[:3]), given
    assert refused > 500


@pytest.mark.parametrize("word", ["train.epochs=many", "method.students=1", "train.precision=half", "train.epoks=1"])
def test_it_says_what_the_full_check_would(word):
    given = read_words([word])
    assert word.partition("=")[0] in refusal(early.refuse_faults, None, given) == refusal(make_config, given)


@pytest.mark.parametrize("command", ["train digits", "tune digits", "ablate components", "learn model photos"])
def test_a_wrong_value_is_refused_before_torch_is_imported(command):
    words = [sys.executable, "-X", "importtime", "-m", "fbcc", *command.split(), "train.epochs=many"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 2 and "train.epochs=many: Input should be" in done.stderr and "torch" not in done.stderr
