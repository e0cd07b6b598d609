"""The Python functions, from a program of the user's own in a folder of the user's own."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import fbcc
from fbcc.config.reading import read_words
from fbcc.runtime.cluster import PRIVATE
from tests.support import LOCAL, ROOT, TINY, write_pictures

PRELUDE = f"""
import json, os, fbcc
from fbcc.config.reading import read_words
TINY = read_words({TINY!r})
"""


def program(folder, code):
    """Like a notebook's cells, it has no file."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-P", "-c", PRELUDE + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return done


def test_results_has_one_typed_row_for_each_run(tmp_path):
    settings = read_words([*TINY, *LOCAL])
    first = fbcc.train("digits", settings | {"name": "007", "method": {"students": np.int64(2)}}, workspace=tmp_path)
    fbcc.train("digits", settings | {"name": "floor", "method.name": "kmeans"}, workspace=tmp_path)
    with pytest.raises(fbcc.RunFailed):
        fbcc.train("digits", settings | {"name": "lost", "method.weights.entropy": 1e39}, workspace=tmp_path)
    table = fbcc.results(tmp_path).set_index("name")
    assert table.state.to_dict() == {"007": "complete", "floor": "complete", "lost": "unfinished"}
    assert table.loc["007", "global/acc"] == first["scores"]["global"]["acc"] and first == json.loads(json.dumps(first))
    assert table["method.students"].fillna(-1).tolist() == [2, -1, 3]
    columns = ["method.students", "method.prototypes", "method.weights.entropy", "parameters/total", "global/acc"]
    assert table.dtypes[columns].astype(str).tolist() == ["Int64", "boolean", "float64", "Int64", "float64"]
    with pytest.raises(fbcc.BadInput, match="there is no workspace"):
        fbcc.results(tmp_path / "absent")


@pytest.mark.slow
def test_a_search_by_relative_paths_with_plugins_among_files_that_could_shadow_ours(tmp_path):
    for kind in range(4):
        write_pictures(tmp_path / "photos" / str(kind), [kind], count=20)
    for name in ("tune", "ablations", "optuna", "random", "secrets"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    shutil.copy(ROOT / "examples/student.py", tmp_path)
    (tmp_path / "search.yaml").write_text("""
        plugins: [student.py]
        trials: 3
        select: {top: 1, seeds: 1}
        data: {name: folder, path: photos}
        method.student: separable
        space: {method.weights.flat: {log: [0.1, 10]}, data.seed: [0, 1, 2]}
    """)
    done = program(
        tmp_path,
        """
        @fbcc.loss("flat")
        def flat(step):
            return step.features.square().mean()

        before = dict(os.environ)
        found = fbcc.tune("search.yaml", TINY | {"data.tasks": 2, "scale.workers": 0})
        assert not {"RAY_AUTH_TOKEN", "GLOO_SOCKET_IFNAME"} & (os.environ.keys() - before.keys())
        trials = fbcc.results().query("kind == 'trial'")
        assert trials["method.weights.flat"].notna().tolist() == [False, True, True], trials
        assert trials["global/acc"].tolist() == [trial["value"] for trial in found["trials"]]
        assert len(fbcc.ContinualClusterer.load(found["best"]["model"]).predict("photos")) == 80
        fbcc.ablate("components", TINY | {"seeds": 1, "tracking.enabled": False})  # Ray starts a second time.
    """,
    )
    assert "Ray starts even with scale.workers=0" in done.stderr and "[3/3]" in done.stderr


@pytest.mark.slow
def test_inside_the_users_own_ray_a_method_from_a_file_reaches_every_worker(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # Keeps the head from probing cloud metadata addresses.
    shutil.copy(ROOT / "examples/method.py", tmp_path)
    program(
        tmp_path,
        f"""
        os.environ.update({PRIVATE!r}, HOME=os.getcwd())
        import ray
        ray.init("local", num_cpus=2, include_dashboard=False)
        own = {{"plugins": "method.py", "method.name": "simclr", "scale.workers": 2, "tracking.enabled": False}}
        assert len(fbcc.train("digits", TINY | own)["scores"]["known"]["matrix"]) == 3
        assert ray.get(ray.remote(num_cpus=2)(lambda: 7).remote(), timeout=120) == 7
    """,
    )
