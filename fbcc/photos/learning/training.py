"""Training a user's model on one more task, with no more machinery than the task needs."""

import hashlib
import json
from functools import partial
from pathlib import Path

from fbcc import storage
from fbcc.config.keys import Flat
from fbcc.data.stream import Stream, Task
from fbcc.migrations.checkpoints import find_interrupted_learning
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.networks.weights import serialise
from fbcc.photos.batch_inference import disable_workers
from fbcc.runs import checks
from fbcc.runs.config import Config
from fbcc.runs.identity import has_begun, read_identity
from fbcc.runs.key import RunKey
from fbcc.runs.progress import show_progress
from fbcc.runs.run import Run
from fbcc.runs.single import execute_alone
from fbcc.runs.tracked import open_store
from fbcc.runtime.session import acquire_machines, run_job
from fbcc.storage.workspace import Workspace
from fbcc.training import loop
from fbcc.training.task import TaskTrainer


def train_task(
    model: Model, config: Config, task: Task, workspace: Workspace, checkpoints_in: Path | None
) -> tuple[Model, str | None]:
    """Return the trained model, which may be `model` itself, and its run in MLflow if it has one."""
    if not config.method.takes_steps:  # Any workers were for embedding, and what is left is quick.
        local_cores = {"gpu": False, "cpus": None} if config.scale.workers else {}
        config = config.model_copy(update={"scale": disable_workers(config.scale).model_copy(update=local_cores)})
    checks.require_work_for_each_worker(config, len(task.inputs))
    stream = Stream([task], model.shape, earlier=model.task)
    checks.rehearse_plugins(model.cpu(), stream)
    if config.method.takes_steps:
        checks.warn_of_unweighted_losses([config])

    if config.name or config.tracking.enabled:
        label = config.name or (checkpoints_in.parent.name if checkpoints_in else "model")
        return _train_as_run(model, config, stream, workspace, label)
    if config.method.takes_steps:
        _train_with_checkpoints(model, config, stream, checkpoints_in)
    else:
        with acquire_machines(config.scale, alone=True) as placement:
            model.start_task(model.move_to(placement.device).choose_cluster_count(task))
            TaskTrainer(model, task, placement.device).finish()
    return model, None


def _train_with_checkpoints(model: Model, config: Config, stream: Stream, checkpoints_in: Path | None) -> None:
    """Train through the loop. Without a place for checkpoints, they only let workers outlast the loss of one."""
    key = RunKey.from_config(config, stream.fingerprint)
    with storage.temporary_folder() as scratch:
        folder = _choose_folder(checkpoints_in or scratch, "", model, key)
        key.store(folder)
        in_cloud = not storage.is_local(folder)
        with (
            acquire_machines(config.scale, alone=True, in_cloud=in_cloud) as placement,
            show_progress(config.train, stream) as show,
        ):
            seen_by_all = placement.one_machine or in_cloud
            saved = folder / "checkpoints" if seen_by_all and (checkpoints_in or placement.workers) else None
            run_job(partial(loop.train, model, stream, saved), placement, show).restore(model, stream)


def _train_as_run(
    model: Model, config: Config, stream: Stream, workspace: Workspace, label: str
) -> tuple[Model, str | None]:
    store, key = open_store(config, workspace), RunKey.from_config(config, stream.fingerprint)
    workspace.prepare()
    folder = _choose_folder(workspace.run_folder(label).parent, f"{label}-", model, key)
    tracking = config.tracking.model_copy(update={"experiment": config.tracking.experiment or label})
    run_config = config.model_copy(update={"name": folder.name, "tracking": tracking})
    run = Run(run_config, folder, {"kind": "learn"}, initial=model)
    in_cloud = bool(store and store.is_server)
    with acquire_machines(config.scale, alone=True, shared=workspace.root, in_cloud=in_cloud) as placement:
        result = execute_alone(run, key, stream, placement, store)
    return model_folder.load(folder / "model"), result["run_id"]


def _choose_folder(parent: Path, prefix: str, model: Model, key: RunKey) -> Path:
    """Name the folder of a task, so that the same call resumes. After an edit of the code it finds another."""
    stem, weights = f"{prefix}task-{model.task + 1}-", serialise(model.state_dict())

    def name_folder(identity: Flat, code: bytes = b"") -> Path:
        digest = hashlib.sha256(json.dumps([identity, model.get_structure()]).encode() + weights + code)
        return parent / f"{stem}{digest.hexdigest()[:10]}"

    others = [folder for folder in parent.glob("*") if folder.name.startswith(stem)]
    for other in filter(has_begun, others):  # Its identity lacks any setting that a later release has added.
        if other == name_folder(read_identity(other)) and not key.list_changes(other):
            return other
    folder = find_interrupted_learning(others, key.identity, model.table) or name_folder(key.identity)
    if has_begun(folder) and key.list_changes(folder):
        return name_folder(key.identity, json.dumps(key.digests).encode())
    return folder
