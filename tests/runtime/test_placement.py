"""What a run is given, on this machine and on a cluster whose nodes are made up."""

import pytest
from fbcc.roots.ablations import loading as studies

from fbcc.basics.errors import BadInput
from fbcc.config.reading import parse_overrides
from fbcc.experiments.experiment import Experiment
from fbcc.runs.streams import Streams
from fbcc.runtime.placement import Nodes, Placement, ScaleSettings, measure_machine, place, resolve_scale
from fbcc.runtime.session import acquire_machines, count_runs_at_once
from fbcc.runtime.workers import make_torch_config
from fbcc.storage.workspace import Workspace
from tests.support import TINY, on_rows

HEAD, GPU_NODE = {}, {"CPU": 8, "GPU": 1}


@pytest.fixture
def cluster(monkeypatch, caplog):
    """The resources of each living node of a cluster that this process has joined. One more node has died."""
    living = []

    def nodes():
        return [{"Alive": False, "Resources": GPU_NODE}] + [{"Alive": True, "Resources": node} for node in living]

    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.nodes", nodes)
    caplog.set_level("INFO", "fbcc")
    return living


def test_a_lone_run_shares_out_the_cores_and_workers_do_not_span_machines():
    assert resolve_scale(ScaleSettings(workers=2), [Nodes(8, 0)], alone=True)[:3] == (2, 4, 0)
    assert resolve_scale(ScaleSettings(gpu="0.25"), [Nodes(8, 1)]).count_workers([Nodes(8, 1)]) == 4
    mixed = [Nodes(0, 0), Nodes(4, 1, number=3), Nodes(48, 4)]
    assert resolve_scale(ScaleSettings(), mixed).count_workers(mixed) == 7
    assert resolve_scale(ScaleSettings(cpus=5, gpu=False), mixed).count_workers(mixed) == 9


@pytest.mark.parametrize("too_much", [{"workers": 9}, {"workers": 2, "cpus": 5}, {"gpu": True}])
def test_what_can_never_fit_on_this_machine_is_refused_before_ray_starts(too_much, monkeypatch):
    monkeypatch.setattr("fbcc.runtime.placement.measure_machine", lambda: Nodes(8, 0))
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda *arguments, **options: pytest.fail("Ray was started"))
    with (
        pytest.raises(BadInput, match="this machine has room for"),
        acquire_machines(ScaleSettings(**too_much), alone=True),
    ):
        pass
    assert place(ScaleSettings(workers=9, min_workers=2)).fewest == 2


@pytest.mark.parametrize(("share", "runs"), [(0.3, 12), (0.4, 8), (0.6, 4), (0.2, 20), (1 / 3, 12)])
def test_a_share_of_a_gpu_comes_from_one_card(share, runs):
    machines = [Nodes(48, 4)]
    assert resolve_scale(ScaleSettings(gpu=share), machines).count_runs(machines) == runs


def test_workers_of_one_run_cannot_share_a_gpu():
    with pytest.raises(BadInput, match="NCCL refuses"):
        resolve_scale(ScaleSettings(workers=2, gpu=0.5), [Nodes(8, 1)])


def test_a_gpu_that_torch_cannot_use_and_cores_beyond_a_limit_do_not_count(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    # joblib takes the least of this, the affinity and the cgroup's quota.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert measure_machine()[:2] == (1, 0)


@pytest.mark.parametrize("embedded", [False, True])
def test_workers_wait_more_than_a_day_for_the_first_one(embedded):
    assert make_torch_config(Placement(2, 1, 1, embedded=embedded), "").timeout_s > 24 * 3600


def test_a_request_beyond_the_living_nodes_is_left_to_ray_with_one_message(cluster, caplog):
    cluster += [HEAD, GPU_NODE]
    with acquire_machines(ScaleSettings(workers=4), alone=True) as placement:
        assert not placement.one_machine
    (message,) = caplog.messages
    assert "4 workers with 1 core and 1 GPU, and the cluster now has room for 1" in message


def test_a_cluster_without_workers_takes_gpus_if_its_first_node_has_one(cluster, monkeypatch):
    cluster += [HEAD]
    monkeypatch.setattr("fbcc.runtime.nodes.wait_for_a_core", lambda: cluster.append(GPU_NODE))
    with acquire_machines(ScaleSettings(workers=2), alone=True) as placement:
        assert placement.gpus == 1 and not placement.one_machine


@pytest.mark.parametrize(("parallel", "on_a_cluster", "embedded"), [(None, 4, 4), (2, 2, 2), (20, 20, 4)])
def test_only_a_cluster_is_asked_for_more_runs_than_it_holds(cluster, parallel, on_a_cluster, embedded):
    cluster += [{"CPU": 8}]
    with acquire_machines(ScaleSettings(workers=2, parallel=parallel), alone=False) as placement:
        assert count_runs_at_once(placement) == on_a_cluster
        assert count_runs_at_once(placement._replace(embedded=True)) == embedded


@pytest.mark.parametrize(
    ("words", "at_once"),
    [(on_rows(), 8), ([*on_rows(), "scale.gpu=0.5"], 2), ([], 1)],
    ids=["rows", "rows on half a GPU", "pixels"],
)
def test_with_one_gpu_it_embeds_and_runs_on_rows_fill_the_cores(cluster, tmp_path, words, at_once):
    cluster += [GPU_NODE]
    study, streams = {"variants": {"base": {}}}, Streams(Workspace(tmp_path))
    (study,) = studies.load(
        study, parse_overrides([*TINY, "scale.gpu=auto", "tracking.enabled=false", *words]), streams
    )
    with Experiment("study", study, streams).acquire(study.base.scale, [study.base]) as machines:
        assert machines.executor.count_slots() == at_once and machines.embedding.gpus
