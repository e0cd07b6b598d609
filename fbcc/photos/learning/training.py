"""Training a user's model on one more task, with no more machinery than the task needs."""

import hashlib
import json
from functools import partial
from pathlib import Path

from fbcc import storage
from fbcc.config import code
from fbcc.data.stream import Stream, Task
from fbcc.migrations.checkpoints import interrupted_learning
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.networks.weights import serialise
from fbcc.photos.passes import in_this_process
from fbcc.runs import checks
from fbcc.runs.config import Config
from fbcc.runs.identity import claim, edited_code
from fbcc.runs.progress import progress
from fbcc.runs.run import Run, identity_of, store_for
from fbcc.runtime.session import perform, placed
from fbcc.storage.workspace import Workspace
from fbcc.training import loop
from fbcc.training.task import TaskTrainer


def train_task(
    model: Model, config: Config, task: Task, workspace: Workspace, checkpoints_in: Path | None
) -> tuple[Model, str | None]:
    """The trained model, which may be `model` itself, and its run in MLflow if it has one."""
    if not config.method.takes_steps:  # Any workers were for embedding, and what is left is quick.
        own_cores = {"gpu": False, "cpus": None} if config.scale.workers else {}
        config = config.model_copy(update={"scale": in_this_process(config.scale).model_copy(update=own_cores)})
    checks.require_work_for_each_worker(config, len(task.inputs))
    stream = Stream([task], model.shape, earlier=model.task)
    checks.try_plugins(model.cpu(), stream)
    if config.method.takes_steps:
        checks.warn_of_unweighted_losses([config])

    if config.name or config.tracking.enabled:
        label = config.name or (checkpoints_in.parent.name if checkpoints_in else "model")
        return _as_a_run(model, config, stream, workspace, label)
    if config.method.takes_steps:
        _with_checkpoints(model, config, stream, checkpoints_in)
    else:
        _at_once(model, config, task)
    return model, None


def _at_once(model: Model, config: Config, task: Task) -> None:
    with placed(config.scale, alone=True) as placement:
        model.start_task(model.move_to(placement.device).clusters_to_train(task))
        TaskTrainer(model, task, placement.device).finish()


def _with_checkpoints(model: Model, config: Config, stream: Stream, checkpoints_in: Path | None) -> None:
    """Without a place for them, they are kept only so that workers outlast the loss of one."""
    with storage.scratch() as scratch:
        folder = _folder(checkpoints_in or scratch, "", model, config, stream)
        claim(folder, identity_of(config, config.contents(), stream), code.digests(config.used_plugins()))
        in_cloud = not storage.is_local(folder)
        with (
            placed(config.scale, alone=True, in_cloud=in_cloud) as placement,
            progress(config.train, stream) as show,
        ):
            seen_by_all = placement.one_machine or in_cloud
            saved = folder / "checkpoints" if seen_by_all and (checkpoints_in or placement.workers) else None
            perform(partial(loop.train, model, stream, saved), placement, show).restore(model, stream)


def _as_a_run(
    model: Model, config: Config, stream: Stream, workspace: Workspace, label: str
) -> tuple[Model, str | None]:
    store = store_for(config, workspace)
    workspace.prepare()
    folder = _folder(workspace.run(label).parent, f"{label}-", model, config, stream)
    tracking = config.tracking.model_copy(update={"experiment": config.tracking.experiment or label})
    named = config.model_copy(update={"name": folder.name, "tracking": tracking})
    run = Run(named, folder, store, {"kind": "learn"}, initial=model)
    with placed(
        config.scale, alone=True, shared=workspace.root, tracking_uri=store.uri if store else None
    ) as placement:
        result = run.execute_alone(stream, placement)
    return model_folder.load(folder / "model"), result["run_id"]


def _folder(parent: Path, prefix: str, model: Model, config: Config, stream: Stream) -> Path:
    """The same call finds the same folder again, and so resumes. After an edit of the code it finds another."""
    identity, stem = identity_of(config, config.contents(), stream), f"{prefix}task-{model.task + 1}-"
    digest = hashlib.sha256(json.dumps([identity, model.structure()]).encode() + serialise(model.state_dict()))
    others = [folder for folder in parent.glob("*") if folder.name.startswith(stem)]
    folder = interrupted_learning(others, identity, model.table) or parent / f"{stem}{digest.hexdigest()[:10]}"
    digests = code.digests(config.used_plugins())
    if edited_code(folder, digests):
        digest.update(json.dumps(digests).encode())
        return parent / f"{stem}{digest.hexdigest()[:10]}"
    return folder
