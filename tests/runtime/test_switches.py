"""The variables that keep an embedded Ray on this machine. Nothing here starts Ray."""

import os
import subprocess
import sys

import pytest

from fbcc.basics.errors import BadInput
from fbcc.runtime.placement import ScaleSettings
from fbcc.runtime.session import acquire_machines
from fbcc.runtime.switches import CLUSTER_SWITCH, UV_SWITCH
from fbcc.storage import to_path
from tests.forks import ROOT


class Started(BaseException):
    """Raised in place of starting Ray, with the variables that it would have had."""


@pytest.fixture
def no_ray(monkeypatch):
    def init(*arguments, **options):
        raise Started(dict(os.environ))

    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", init)
    monkeypatch.setattr("ray.shutdown", lambda: None)
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.1")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "False False"),
        ({CLUSTER_SWITCH: "1", "RAY_ADDRESS": "local"}, "False False"),
        ({CLUSTER_SWITCH: "1", "RAY_ADDRESS": "auto"}, "True False"),
    ],
    ids=["by default", "whatever the shell says", "but not to join a cluster"],
)
def test_ray_reads_the_switches_at_its_import(variables, expected):
    code = "import fbcc.runtime; from ray._private import ray_constants as read; "
    code += "print(read.ENABLE_RAY_CLUSTER, read.RAY_ENABLE_UV_RUN_RUNTIME_ENV)"
    inherited = {name: value for name, value in os.environ.items() if name not in (CLUSTER_SWITCH, UV_SWITCH)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=inherited | variables, cwd=ROOT, text=True)
    assert printed.strip() == expected


def test_a_ray_that_would_listen_on_the_network_is_not_started(no_ray, monkeypatch):
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "192.0.2.1")
    with pytest.raises(BadInput, match=f"Set {CLUSTER_SWITCH}=0"), acquire_machines(ScaleSettings(), alone=True):
        pass


@pytest.mark.parametrize(("workspace", "disabled"), [("/runs", "true"), ("s3://bucket/runs", None)])
def test_an_instance_role_stays_reachable_only_for_work_in_s3(no_ray, workspace, disabled, monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED", raising=False)
    before = dict(os.environ)
    with pytest.raises(Started) as started, acquire_machines(ScaleSettings(), alone=True, shared=to_path(workspace)):
        pass
    assert started.value.args[0].get("AWS_EC2_METADATA_DISABLED") == disabled
    assert dict(os.environ) == before


def test_joining_a_cluster_leaves_the_workers_network_alone(no_ray, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    with pytest.raises(Started) as started, acquire_machines(ScaleSettings(), alone=True):
        pass
    assert "GLOO_SOCKET_IFNAME" not in started.value.args[0]
