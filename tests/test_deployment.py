import re
import subprocess
import tomllib
from importlib.metadata import version

import sqlalchemy
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from fbcc.config.keys import nest
from fbcc.config.reading import read_words
from fbcc.runtime.placement import ScaleSettings
from tests.support import ROOT

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
PINS = dict(re.findall(r"^([\w-]+)==(\S+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE))


def test_cluster_yaml_passes_rays_validation_and_takes_none_of_its_default_commands(monkeypatch):
    monkeypatch.chdir(ROOT)
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    commands = [command for key in config if key.endswith("_commands") for command in config[key]]
    assert set(commands) == {command for key in CLUSTER if key.endswith("_commands") for command in CLUSTER[key]}
    for command in commands:
        subprocess.run(["bash", "-n", "-c", command], check=True)
    assert config["auth_mode"] == "token" and "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_clusters_pins_are_the_tested_ones():
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        required = Requirement(line)
        assert PINS[required.name] in required.specifier
        assert PINS[required.name] == version(required.name).partition("+")[0]
    assert all(PINS[name] == version(name) for name in ("fsspec", "protobuf", "pyarrow", "sqlalchemy"))
    ((there, here),) = CLUSTER["file_mounts"].items()
    assert (ROOT / here / "constraints.txt").samefile(ROOT / "constraints.txt")
    assert f"{there}/constraints.txt" in CLUSTER["setup_commands"][0]
    for name in ("cluster.yaml", "docs/cluster.md"):
        assert set(re.findall(r"rayproject/ray:([\d.]+)-", (ROOT / name).read_text())) == {PINS["ray"]}


def test_the_jobs_in_the_docs_have_valid_settings_and_their_searches_fit_the_cluster():
    text = (ROOT / "docs/cluster.md").read_text()
    jobs = re.findall(r"python -m fbcc (train|tune|doctor) (\S+) (.+)", text)
    scales = [ScaleSettings(**nest(read_words(words.split()))["scale"]) for _, _, words in jobs]
    on_aws, on_kubernetes = (scale for scale, job in zip(scales, jobs, strict=True) if job[0] == "tune")
    assert 1 < on_aws.parallel <= CLUSTER["max_workers"]

    kubernetes = yaml.safe_load(text.split("```yaml")[1].split("```")[0])["spec"]["rayClusterSpec"]
    assert on_kubernetes.parallel == sum(group["replicas"] for group in kubernetes["workerGroupSpecs"])
    assert kubernetes["rayVersion"] == PINS["ray"]
    assert kubernetes["authOptions"] == {"mode": CLUSTER["auth_mode"]}


def test_the_head_installs_the_driver_that_sqlalchemy_picks():
    driver = sqlalchemy.make_url("postgresql://host/mlflow").get_driver_name()
    assert f"'{driver}[binary]" in CLUSTER["head_setup_commands"][0]
