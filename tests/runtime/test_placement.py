import os

import pytest
import yaml

from fbcc.basics.errors import BadInput
from fbcc.runtime import capacity
from fbcc.runtime.placement import Nodes, Placement, ScaleSettings, place, this_machine
from fbcc.runtime.session import placed
from fbcc.runtime.workers import torch_config
from tests.support import ROOT, wait_for


def test_placement():
    assert place(ScaleSettings(workers=2), [Nodes(8, 0)], alone=True)[:3] == (2, 4, 0)
    assert place(ScaleSettings(gpu="0.25"), [Nodes(8, 1)]).room_in([Nodes(8, 1)]) == 4
    mixed = [Nodes(0, 0), Nodes(4, 1, number=3), Nodes(48, 4)]
    assert place(ScaleSettings(workers=7), mixed).gpus == 1
    assert place(ScaleSettings(workers=9, min_workers=2), mixed).fewest == 2
    for too_much in ({"workers": 8}, {"workers": 5, "cpus": 5}, {"cpus": 49, "gpu": False}):
        with pytest.raises(BadInput, match="at its largest, has room for"):
            place(ScaleSettings(**too_much), mixed)


def test_cluster_yaml_has_room_for_gpu_work_up_to_its_global_cap():
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    placement = place(ScaleSettings(), types := capacity.node_types(config))
    assert (placement.gpus, placement.room_in(types)) == (1, 2 * 4 + 6 * 1)
    assert placement.room_in(capacity.node_types(config | {"max_workers": 1})) == 4
    del config["available_node_types"]["one_gpu"]["resources"]
    assert capacity.node_types(config) is None


def test_workers_of_one_run_cannot_share_a_gpu():
    with pytest.raises(BadInput, match="NCCL refuses"):
        place(ScaleSettings(workers=2, gpu=0.5), [Nodes(8, 1)])


def test_a_gpu_that_torch_cannot_use_and_cores_beyond_a_limit_do_not_count(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    # joblib takes the least of this, the affinity and the cgroup's quota.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert this_machine()[:2] == (1, 0)


@pytest.mark.parametrize(("workspace", "disabled"), [("/runs", "true"), ("s3://bucket/runs", None)])
def test_an_instance_role_stays_reachable_only_for_work_in_s3(workspace, disabled, monkeypatch):
    def init(*arguments, **options):
        raise InterruptedError(os.environ.get("AWS_EC2_METADATA_DISABLED"))

    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED", raising=False)
    monkeypatch.setattr("ray.init", init)
    with pytest.raises(InterruptedError) as seen, placed(ScaleSettings(), True, workspace):
        pass
    assert seen.value.args == (disabled,)


@pytest.mark.parametrize("embedded", [False, True])
def test_workers_wait_more_than_a_day_for_the_first_one(embedded):
    assert torch_config(Placement(2, 1, 1, embedded=embedded), "").timeout_s > 24 * 3600


def test_where_a_clusters_limits_cannot_be_seen_a_large_request_waits_and_says_for_what(monkeypatch, caplog, tmp_path):
    """As on KubeRay: no file, no monitor in sight, and no worker yet."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "Resources": {}}])
    monkeypatch.setattr(capacity, "_monitor_options", lambda: None)
    with caplog.at_level("INFO", "fbcc"), placed(ScaleSettings(workers=4, gpu=True), True) as placement:
        wait_for(lambda: "4 worker(s) with 1 core(s) and 1 GPU" in caplog.text, seconds=20)
    assert "limits cannot be seen" in caplog.text and not placement.one_machine
