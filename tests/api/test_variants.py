"""A user's subclass of FBCC."""

from pathlib import Path

import pytest
from fbcc.roots.tune import loading
from safetensors.torch import load_file

import fbcc
from fbcc.config.reading import parse_overrides
from fbcc.runs.key import RunKey
from tests.forks import ROOT
from tests.support import LOCAL, TINY, new_streams, on_rows, tiny

pytestmark = pytest.mark.usefixtures("few_drift_probes")
PLUGIN = """
import fbcc, torch

@fbcc.method("same")
class Same(fbcc.FBCC):
    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.unused = torch.nn.Parameter(torch.zeros(1000))

class Settings(fbcc.FBCCSettings):
    split: str = "features"
    fails_in: int = 0
    def prefix_settings(self, task):
        return super().prefix_settings(task)

@fbcc.method("careful", Settings)
class Careful(Same):
    def extra_losses(self, step):
        if self.task == self.settings.fails_in:
            raise KeyError("planted")
        return {}

@fbcc.method("heir")
class Heir(Careful):
    pass
"""


@pytest.fixture
def words(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return [*TINY, *LOCAL, *on_rows(), f"plugins=[{tmp_path / 'mine.py'}]"]


def train(words, workspace, *more):
    return fbcc.train("features", parse_overrides([*words, *more]), workspace=workspace)


def test_a_subclass_that_changes_nothing_trains_as_fbcc_and_has_its_own_parameters_counted(words, tmp_path):
    plain, same = (train(words, tmp_path, f"method.name={name}") for name in ("fbcc", "same"))
    assert same["config"]["method"] == plain["config"]["method"] | {"name": "same"}
    assert same["scores"] == plain["scores"]
    more = plain["parameters"]["total"] + 1000
    assert same["parameters"] == plain["parameters"] | {"extra": 1000, "learned": more, "total": more}


def test_its_own_defaults_outrank_the_preset_and_pass_to_its_heirs(words, tmp_path):
    method = train(words, tmp_path, "method.name=heir", "methods.careful.students=2")["config"]["method"]
    assert (method["split"], method["lr"]["teacher"], method["students"]) == ("features", 2e-3, 2)


def test_an_edit_is_noticed(words, tmp_path):
    train(words, tmp_path, "method.name=same", "name=r")
    (tmp_path / "mine.py").write_text(PLUGIN.replace("1000", "999"))
    with pytest.raises(fbcc.BadInput, match="cannot resume"):
        train(words, tmp_path, "method.name=same", "name=r")


@pytest.mark.parametrize(("name", "shares"), [("fbcc", True), ("same", False), ("careful", True), ("heir", False)])
def test_only_a_method_that_says_so_shares_a_prefix(words, name, shares):
    configs = [tiny(*words, f"method.name={name}", f"method.weights.distillation={weight}") for weight in (1, 2)]
    assert (len({RunKey.from_config(config).digest_prefix(1) for config in configs}) == 1) == shares


def test_a_search_of_fbccs_settings_covers_it_with_their_conditions(words):
    space = {"method.students": {"choices": [2, 4], "when": {"method.name": "fbcc"}}}
    search = loading.load(
        {"base": "features", "space": space}, parse_overrides([*words, "method.name=same"]), new_streams()
    )
    assert {(corner.method.name, corner.method.students) for corner in search.list_corners()} == {
        ("same", n) for n in (2, 3, 4)
    }
    assert search.base.method.lr.heads == 2e-3


def test_the_examples_predictor_trains_and_its_average_lags(tmp_path):
    example = ROOT / "examples/ema.py"
    assert len([line for line in example.read_text().splitlines() if line.strip()]) <= 25
    words = [*TINY, *LOCAL, *on_rows(), f"plugins=[{example}]", "method.name=ema", "method.momentum=0.5"]
    off, on = (train(words, tmp_path, f"method.consistency={weight}", f"name=w{weight}") for weight in (0, 1))
    assert off["scores"] == train(words[:-2], tmp_path)["scores"]
    before, after = (load_file(next(tmp_path.glob(f"runs/w{weight}/model/weights-*"))) for weight in (0, 1))
    assert not before["method.predictor.weight"].equal(after["method.predictor.weight"])
    lag = after["method.teacher.network.0.weight"] - after["method.average.network.0.weight"]
    assert 0 < lag.abs().max() < 0.005 and on["parameters"]["extra"] == 64 * 32 + 32 + 2 * (32 * 32 + 32)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_everything_leads_to_a_failed_trials_traceback(cli, tmp_path, words, workers):
    (tmp_path / "s.yaml").write_text("base: features\nmethod.name: careful\nspace: {method.fails_in: [0, 3]}")
    given = [
        *words,
        "tracking.enabled=true",
        f"scale.workers={workers}",
        "select.seeds=1",
        "select.floor=false",
        "name=s",
    ]
    console = cli.run("tune", tmp_path / "s.yaml", *given).stderr
    (failed,) = fbcc.results(cli.workspace).query("state == 'failed'").itertuples()
    assert 'mine.py", line 20, in extra_losses' in Path(failed.traceback).read_text()
    assert failed.traceback in console and failed.traceback in cli.run("status", "s").stdout
    (run,) = [run for run in cli.mlflow_runs() if run.info.status == "FAILED"]
    assert "traceback.txt" in run.data.tags["mlflow.note.content"]
    assert "traceback.txt" in [file.path for file in cli.mlflow.list_artifacts(run.info.run_id)]
