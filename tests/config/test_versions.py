"""A definition in a script or notebook is reused only if it is known to be unchanged."""

import linecache
import os
import sys
import time

import pytest

from fbcc.config import plugins
from fbcc.migrations import workspaces

SCRIPT = """
import dataclasses, threading, fbcc, torch
from torch import nn
TRIALS = 5
SCALE, TABLE, NAMES = 2, torch.zeros(5000), {"a", "b"}
@dataclasses.dataclass
class Options:
    shift: int = 1
class Net(nn.Module):
    @staticmethod
    def bend(x): return nn.ReLU()(x)
    def forward(self, x): return [SCALE * self.bend(x) + TABLE[0] + Options().shift for _ in NAMES][0]
@fbcc.student("mine")
def mine(channels, size, width): return Net()

class Settings(fbcc.MethodSettings):
    rate: float = 1
@fbcc.method("mine", Settings)
class Mine(fbcc.Method):
    def start_task(self, clusters): super().start_task(clusters)
"""


def versions():
    return [plugin.version for plugin in plugins.find(["student mine", "method mine"], "")]


@pytest.fixture
def define(tmp_path):
    def define(script):
        (tmp_path / "script.py").write_text(script)
        linecache.clearcache()
        exec(compile(script, tmp_path / "script.py", "exec"), {"__name__": "__main__"})
        return versions()

    return define


def test_the_rest_of_a_script_may_change(define):
    assert define(SCRIPT) == define(SCRIPT.replace("TRIALS = 5", "TRIALS = 50\n\nprint()"))


@pytest.mark.parametrize(
    ("old", "new"),
    [("= 2,", "= 3,"), ("ReLU", "Tanh"), ("int = 1", "int = 2"), ("@data", "TABLE[2500] = 1\n@data"), ('"b"', '"c"')],
)
def test_what_a_definition_uses_may_not(define, old, new):
    before, after = define(SCRIPT), define(SCRIPT.replace(old, new))
    assert before[0] != after[0] and before[1] == after[1]


def test_a_notebooks_cell_is_read_from_where_ipython_keeps_it(monkeypatch):
    def run_cell(name):
        monkeypatch.setitem(linecache.cache, name, (len(SCRIPT), None, SCRIPT.splitlines(keepends=True), name))
        exec(compile(SCRIPT, name, "exec"), {"__name__": "__main__"})
        return versions()

    assert run_cell("/kernel-1/1.py") == run_cell("/kernel-2/7.py")


@pytest.mark.parametrize("cause", ["no source", "a value that cannot be read", "an edit while it runs"])
def test_a_definition_that_cannot_be_read_is_new_in_every_command(define, tmp_path, cause):
    define(SCRIPT.replace("= 2,", "= threading.Lock(),") if cause.startswith("a value") else SCRIPT)
    if cause == "no source":
        exec(SCRIPT, {"__name__": "__main__"})
    if cause.startswith("an edit"):
        os.utime(tmp_path / "script.py", (time.time() + 9,) * 2)
    first = versions()[0]
    assert versions()[0] == first
    plugins.load([])
    assert versions()[0] != first


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the stored digest is of Python 3.11's bytecode")
def test_a_definition_that_format_2_stored_is_recognised_only_if_it_is_unchanged(define):
    stored = {workspaces.CODE: {"loss mine": "f6f0bf114172"}}
    for scale, is_same in ((2, True), (3, False)):
        define(f"{SCRIPT}\n@fbcc.loss('mine')\ndef loss(step): return {scale} * step.features.mean()")
        (plugin,) = plugins.find(["loss mine"], "")
        assert (workspaces.identity(stored, 2)[workspaces.CODE]["loss mine"] == plugin.version) == is_same
