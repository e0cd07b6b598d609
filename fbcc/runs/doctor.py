"""`fbcc doctor`: finding out whether this machine or cluster works, by using it."""

import logging
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from fbcc import storage
from fbcc.basics import collectives
from fbcc.basics.errors import RunFailed
from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.layers import load_preset, merge_layers
from fbcc.data.cutting import load_stream
from fbcc.model.model import Model
from fbcc.runs import checks
from fbcc.runs.config import Config, make_config
from fbcc.runs.streams import Streams
from fbcc.runs.tracked import open_store
from fbcc.runtime.placement import Nodes, get_cluster_address, measure_machine
from fbcc.runtime.session import acquire_machines, run_job
from fbcc.storage.workspace import Workspace
from fbcc.training.events import Observer
from fbcc.training.task import TaskTrainer

log = logging.getLogger(__name__)

BRIEF = {"data.tasks": [2, 2], "data.per_class": 40, "train.epochs": 1, "method.assignment": "carried"}
"""Devices and workers are tried on built-in digits, so that their checks do not depend on the user's data."""

FIXES = {
    "storage": "Pass a --workspace that you can write to. For s3://, the bucket must exist, and this machine's "
    "credentials or role must be allowed to list, get, put and delete objects in it.",
    "mlflow": "Start the server in MLFLOW_TRACKING_URI, and let it write to its artifact store. If it answers 403, "
    "add its host name to its --allowed-hosts. Or do without it: tracking.enabled=false.",
    "data": "Set data.path to a copy that this machine can read. Without a network, set teacher.pretrained to a file.",
    "device": "Install a build of torch that suits the driver that nvidia-smi shows. In a container, the host needs "
    "the NVIDIA Container Toolkit. Or train without it: scale.gpu=false.",
    "workers": "Every node needs the same packages, must reach the workspace, and must accept the other "
    "nodes' connections on all ports. With GPUs, NCCL_DEBUG=INFO in runtime_env.yaml shows more.",
}


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str
    fix: str | None
    seconds: float


def examine(preset: str, overrides: Flat, workspace: Workspace) -> list[Finding]:
    """Run every check. A failure stops no other."""
    settings = merge_layers(load_preset(preset), overrides)
    plugins.load(settings.get("plugins"))
    config = make_config(settings)
    devices = [torch.device("cpu")]
    if config.scale.gpu:
        devices += [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    with _use_scratch_workspace(workspace) as scratch:
        probes: dict[str, Callable[[], str]] = {"storage": partial(_probe_storage, scratch)}
        if config.tracking.enabled:
            probes["mlflow"] = partial(_probe_mlflow, config, scratch)
        probes["data"] = partial(_probe_data, config, scratch)
        probes |= {f"device {device}": partial(_probe_device, device) for device in devices}
        if config.scale.workers:
            probes["workers"] = partial(_probe_workers, config, scratch, is_count_given="scale.workers" in settings)
        return [_run_probe(name, probe) for name, probe in probes.items()]


@contextmanager
def _use_scratch_workspace(workspace: Workspace) -> Iterator[Workspace]:
    """Yield a workspace to try things in. One that was not there is not there afterwards."""
    is_new = storage.is_local(workspace.root) and not workspace.root.exists()
    scratch = Workspace(workspace.root / f".doctor-{uuid.uuid4().hex}") if is_new else workspace
    try:
        yield scratch
    finally:
        if is_new and workspace.root.exists():
            storage.remove_tree(scratch.root)
            if not any(workspace.root.iterdir()):
                workspace.root.rmdir()


def _run_probe(name: str, probe: Callable[[], str]) -> Finding:
    log.info("Checking %s", name)
    started = time.perf_counter()
    try:
        detail, fix = probe(), None
    except Exception as error:
        detail, fix = str(error) or type(error).__name__, FIXES[name.split()[0]]
    return Finding(name, fix is None, detail, fix, time.perf_counter() - started)


def _probe_storage(workspace: Workspace) -> str:
    folder = workspace.root / f".doctor-{uuid.uuid4().hex}"
    with storage.lock_for_writing(folder):
        storage.write(folder / "probe", folder.name)
        read_back = [file.read_text() for file in folder.glob("probe")]
    storage.remove_tree(folder)
    if read_back != [folder.name]:
        raise RunFailed(f"a file written to {folder} did not come back")
    return "locked a folder, and wrote, listed, read and deleted a file"


def _probe_mlflow(config: Config, workspace: Workspace) -> str:
    store = open_store(config, workspace)
    assert store
    client, experiment = store.client, store.ensure_experiment("fbcc-doctor")
    run_id = client.create_run(experiment).info.run_id
    try:
        store.log_metrics(run_id, {"probe": 1})
        client.log_text(run_id, run_id, "probe.txt")
        with tempfile.TemporaryDirectory() as scratch:
            if Path(client.download_artifacts(run_id, "probe.txt", scratch)).read_text() != run_id:
                raise RunFailed("an artifact came back changed")
    finally:
        client.set_terminated(run_id)
        client.delete_experiment(experiment)
    return "recorded a run, a metric and an artifact, and read the artifact back"


def _probe_data(config: Config, workspace: Workspace) -> str:
    streams = Streams(workspace)
    checks.check_run(config, streams)
    stream = streams.load(config)
    images = sum(len(task.inputs) for task in stream.tasks)
    return f"read {images:,} images of {config.data.name} in {len(stream.tasks)} tasks, and built the model"


def _probe_device(device: torch.device, observe: Observer | None = None) -> str:
    """Train two short tasks. On several workers, all must end with the same weights."""
    config = make_config(load_preset("digits"), BRIEF)
    stream = load_stream(config.data, Path())
    model, weight_sums = Model.new(config, stream.shape), []
    for task in stream.tasks:
        model.start_task(task.clusters)
        trainer = TaskTrainer(model, task, device)
        trainer.run_epoch(1)
        weight_sums.append(sum(weight.detach().sum().item() for weight in model.method.parameters()))
        trainer.finish()
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    by_worker: list[Any] = [(f"{device_name} of {socket.gethostname()}", weight_sums)] * collectives.world_size()
    if len(by_worker) > 1:
        dist.all_gather_object(by_worker, by_worker[0])
    if any(sums != weight_sums for _, sums in by_worker):
        raise RunFailed("the workers ended with different weights")
    return f"trained two short tasks on {', and '.join(machine for machine, _ in by_worker)}"


def _probe_workers(config: Config, workspace: Workspace, *, is_count_given: bool) -> str:
    """Train on several workers: as many as are given, or one for each GPU of this machine, or else two."""
    scale = config.scale
    if not is_count_given:
        cpus, gpus, *_ = Nodes(2, 0) if get_cluster_address() else measure_machine()
        scale = scale.model_copy(update={"workers": int(min(cpus, gpus if scale.gpu and gpus else 2))})
    with acquire_machines(scale, alone=True, shared=workspace.root) as placement:
        return run_job(_probe_device, placement._replace(retries=0), lambda event: None)
