import re
import subprocess
import tomllib
from importlib.metadata import version

import sqlalchemy
import yaml
from packaging.requirements import Requirement
from ray._private.ray_constants import DASHBOARD_CLIENT_MAX_SIZE
from ray.autoscaler._private.util import prepare_config, validate_config

from fbcc.config.keys import nest
from fbcc.config.reading import parse_overrides
from fbcc.runtime.placement import Nodes, ScaleSettings, resolve_scale
from tests.forks import ROOT

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
MANUAL = (ROOT / "docs/cluster.md").read_text()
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


def scale_of(command):
    """Return the checked `scale` settings of a command in the manual."""
    return ScaleSettings(**nest(parse_overrides(command.split()[2:])).get("scale", {}))


def test_each_run_of_the_manuals_jobs_fills_one_machine_and_all_fit_the_quota_that_it_asks_for():
    """Ray's autoscaler prefers a node that it can fill, so two workers would get two machines with one GPU each."""
    commands = re.findall(r"python -m fbcc (.+)", MANUAL.partition("## Kubernetes")[0])
    assert {command.split()[0] for command in commands} == {"doctor", "train", "tune"}
    quota = int(re.search(r"at least (\d+) vCPUs", MANUAL)[1])
    by_gpus = {node["resources"].get("GPU"): node for node in CLUSTER["available_node_types"].values()}
    for scale in map(scale_of, commands):
        node, machines = by_gpus[scale.workers], scale.parallel or 1
        assert machines <= min(node["max_workers"], CLUSTER["max_workers"])
        assert machines * node["resources"]["CPU"] <= quota


def test_the_manual_gives_rays_limit_on_an_upload():
    assert f"at most {DASHBOARD_CLIENT_MAX_SIZE // 2**20} MiB" in " ".join(MANUAL.split())


def test_the_manuals_ray_job_has_the_tested_ray_and_its_search_fills_its_pods():
    job = yaml.safe_load(MANUAL.split("```yaml")[1].split("```")[0])["spec"]
    cluster = job["rayClusterSpec"]
    assert cluster["rayVersion"] == version("ray")
    assert cluster["authOptions"] == {"mode": CLUSTER["auth_mode"]}

    (group,) = cluster["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    pods = [Nodes(limits["cpu"], limits["nvidia.com/gpu"], group["replicas"])]
    placement = resolve_scale(scale_of(job["entrypoint"].removeprefix("python -m fbcc ")), pods)
    assert placement.gpus == 1
    assert placement.count_workers(pods) == placement.workers * placement.parallel


def test_the_head_installs_the_driver_that_sqlalchemy_picks():
    driver = sqlalchemy.make_url("postgresql://host/mlflow").get_driver_name()
    assert f"'{driver}[binary]" in CLUSTER["head_setup_commands"][0]
