"""The Python functions that stand for commands."""

import json

import numpy as np
import pytest

import fbcc
from fbcc.config.reading import parse_overrides
from tests.support import LOCAL, TINY


def test_results_has_one_typed_row_for_each_run(tmp_path):
    settings = parse_overrides([*TINY, *LOCAL])
    first = fbcc.train("digits", settings | {"name": "007", "method": {"students": np.int64(2)}}, workspace=tmp_path)
    fbcc.train("digits", settings | {"name": "floor", "method.name": "kmeans"}, workspace=tmp_path)
    with pytest.raises(fbcc.RunFailed):
        fbcc.train("digits", settings | {"name": "lost", "method.weights.entropy": 1e39}, workspace=tmp_path)
    table = fbcc.results(tmp_path).set_index("name")
    assert table.state.to_dict() == {"007": "complete", "floor": "complete", "lost": "failed"}
    assert table.loc["007", "global/acc"] == first["scores"]["global"]["acc"] and first == json.loads(json.dumps(first))
    assert table["method.students"].fillna(-1).tolist() == [2, -1, 3]
    columns = ["method.students", "method.prototypes", "method.weights.entropy", "parameters/total", "global/acc"]
    assert table.dtypes[columns].astype(str).tolist() == ["Int64", "boolean", "float64", "Int64", "float64"]
    with pytest.raises(fbcc.BadInput, match="there is no workspace"):
        fbcc.results(tmp_path / "absent")


def test_divergence_on_a_worker_of_the_users_own_ray_is_named_and_leaves_that_ray_running_and_free(cli, shared_ray):
    done = cli.python(f"""
import os, fbcc, pytest, ray
from fbcc.config.reading import parse_overrides

ray.init(os.environ.pop("RAY_ADDRESS"), log_to_driver=False)
with pytest.raises(fbcc.RunFailed) as failure:
    fbcc.train("digits", parse_overrides({TINY!r}) | {{"method.weights.clustering": 1e39, "scale.workers": 1}})
print(failure.value)
assert ray.is_initialized()
assert ray.get(ray.remote(num_cpus=2)(lambda: 7).remote(), timeout=120) == 7
""")
    assert "the clustering loss is not finite in task 1" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr
    assert [run.info.status for run in cli.mlflow_runs()] == ["FAILED"]
