"""One program of a user's own, for which fbcc starts Ray twice: for a search, and for a run on two workers.

It runs in a new interpreter, with an empty home folder and none of the variables that protect the other tests. Where
the system allows, loopback is its only network, and every address that it uses is traced.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import fbcc
from fbcc.runtime.placement import measure_machine
from tests.forks import ROOT
from tests.planted import write_pictures
from tests.support import TINY

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("embedded_ray")]
WORKERS = min(2, int(measure_machine().cpus))
SEARCH = """
plugins: [student.py]
trials: 3
select: {top: 1, seeds: 1, rounds: 1, floor: false}
scale.parallel: 1
data: {name: folder, path: photos}
method.student: separable
space: {method.weights.flat: {log: [0.1, 10]}, data.seed: [0, 1, 2]}
"""
# Like a notebook's cells, it has no file.
PROGRAM = f"""
import json, os, fbcc
from fbcc.config.reading import parse_overrides

@fbcc.loss("flat")
def flat(step):
    return step.features.square().mean()

tiny = parse_overrides({TINY!r})
search = fbcc.tune("search.yaml", tiny | {{"data.tasks": 2}})
run = fbcc.train("digits", tiny | {{"plugins": "method.py", "method.name": "simclr", "scale.workers": {WORKERS}}})
with open("outcome.json", "w") as file:
    json.dump({{"search": search, "run": run, "variables": list(os.environ)}}, file)
"""


def isolated_and_traced(trace):
    """The words to put before a command, or none if this system cannot do it."""
    isolate = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if not all(map(shutil.which, ("unshare", "ip", "strace"))) or subprocess.run([*isolate, "true"]).returncode:
        return []
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    traced = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto,sendmmsg", "-o", trace]
    return [*isolate, *with_loopback, *traced]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Its folders and what it gave. Its own folder has files named like modules that fbcc and Ray import."""
    root = tmp_path_factory.mktemp("embedded")
    folder, home, temporary, trace = root / "project", root / "home", root / ("long" * 20), root / "trace"
    home.mkdir()
    temporary.mkdir()
    for kind in range(4):
        write_pictures(folder / "photos" / str(kind), [kind], count=20)
    for name in ("tune", "ablations", "optuna", "random", "secrets"):
        (folder / f"{name}.py").write_text("raise SystemExit('shadowed')")
    for name in ("student.py", "method.py"):
        shutil.copy(ROOT / "examples" / name, folder)
    (folder / "search.yaml").write_text(SEARCH)

    environment = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    environment |= {"HOME": str(home), "TMPDIR": str(temporary), "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    command = [*isolated_and_traced(trace), sys.executable, "-P", "-c", PROGRAM]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    outcome = json.loads((folder / "outcome.json").read_text())
    return SimpleNamespace(folder=folder, home=home, temporary=temporary, trace=trace, stderr=done.stderr, **outcome)


def test_it_uses_no_address_but_loopback(program):
    if not program.trace.exists():
        pytest.skip("needs ip, strace, and permission to make a network namespace")
    calls = [line for line in program.trace.read_text().splitlines() if "sa_family=AF_INET" in line]
    assert any("bind(" in call for call in calls)
    assert [call for call in calls if not re.search(r'"(::ffff:)?127\.[\d.]+"|"::1"', call)] == []


def test_it_leaves_the_home_folder_a_long_tmpdir_and_the_environment_clean(program):
    assert not (program.home / "ray_bootstrap_config.yaml").exists()
    assert not list(program.temporary.glob("fbcc*"))
    assert not {"RAY_AUTH_TOKEN", "GLOO_SOCKET_IFNAME"} & set(program.variables)


def test_a_search_takes_relative_paths_and_plugins_from_a_file_and_a_notebook(program):
    trials = fbcc.results(program.folder / "fbcc-runs").query("kind == 'trial'")
    assert trials["method.weights.flat"].notna().tolist() == [False, True, True]
    assert trials["global/acc"].tolist() == [trial["value"] for trial in program.search["trials"]]
    winner = fbcc.ContinualClusterer.load(program.search["best"]["model"], plugins=[program.folder / "student.py"])
    assert len(winner.predict(program.folder / "photos")) == 80
    assert "[3/3]" in program.stderr


def test_a_method_from_a_file_reaches_every_worker(program):
    config = program.run["config"]
    assert (config["method"]["name"], config["scale"]["workers"]) == ("simclr", WORKERS)
    assert [len(row) for row in program.run["scores"]["known"]["matrix"]] == [1, 2, 3]
