"""`fbcc train`: one run over a stream of tasks."""

import logging
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.layers import merge_layers, resolve_base_chain
from fbcc.config.plan import Plan
from fbcc.config.reading import Source
from fbcc.data.stream import Stream
from fbcc.runs import checks, tracebacks
from fbcc.runs import plan as plans
from fbcc.runs.announcing import announce, format_command
from fbcc.runs.archive import Archive
from fbcc.runs.key import RunKey
from fbcc.runs.progress import show_progress
from fbcc.runs.run import IDLE, Result, Run
from fbcc.runs.streams import Streams
from fbcc.runs.tracked import TrackedRun, open_store, start_tracker
from fbcc.runtime.placement import Placement
from fbcc.runtime.session import acquire_machines, make_mapper
from fbcc.storage.workspace import generate_name
from fbcc.training.events import Event

if TYPE_CHECKING:
    from fbcc.tracking.store import Store

log = logging.getLogger(__name__)


class Single(NamedTuple):
    """A lone run, ready to train."""

    run: Run
    key: RunKey
    store: "Store | None"
    plan: Plan
    inputs: Archive
    command: str


def load(source: Source, overrides: Flat, streams: Streams) -> Single:
    """Check a run before anything starts. Refuses a name that belongs to a different run."""
    workspace = streams.workspace
    preset, files = resolve_base_chain(source)
    given = [*(file.content for file in files), overrides]
    name = plans.validate_name(merge_layers(*given).get("name"))
    plan = plans.load(workspace.run_folder(name) if name else None)
    written = merge_layers(plan.get_base_layer(preset), *given)
    plugins.load(written.get("plugins"))
    config = streams.resolve(plans.configure(plan, written))
    name = name or generate_name(config.data.name)
    config = config.model_copy(update={"name": name})
    checks.check_run(config, streams)
    checks.warn_of_unweighted_losses([config])
    run, key = Run(config, workspace.run_folder(name)), streams.make_key(config)
    key.require_match(run.folder)
    command = format_command(run.folder, source, overrides)
    return Single(run, key, open_store(config, workspace), plan, Archive.collect(files, [config]), command)


def train(single: Single, streams: Streams) -> Result:
    """Start or resume a run that `load` has checked. Returns what `fbcc train --json` prints."""
    run, key, store, plan, inputs, command = single
    name, stream, workspace = run.config.name, streams.load(run.config), streams.workspace
    workspace.prepare()
    inputs.announce()
    in_cloud = bool(store and store.is_server)
    machines = acquire_machines(run.config.scale, alone=True, shared=workspace.root, in_cloud=in_cloud)
    with nullcontext(IDLE) if run.is_finished else machines as placement:
        plans.save(plan, run.folder)
        images = sum(len(task.inputs) for task in stream.tasks)
        log.info("Run %s: %d tasks, %s images. To resume it, add name=%s", name, len(stream.tasks), f"{images:,}", name)
        announce(run.folder, command, [run.config], run.config.data.title)
        if run.config.has_backbone and run.has_tasks_left(stream):
            stream = streams.embed(run.config, make_mapper(placement))[0].load()
        result = execute_alone(run, key, stream, placement, store)
    repeat = inputs.make_repeat_command("train", run.config.plugins)
    inputs.add_repeat_file(inputs.to_repeat_settings(run.config.flat()), repeat)
    inputs.save(run.folder)
    if store and result["run_id"]:
        inputs.log_to_mlflow(store, result["run_id"])
    for warning in result["warnings"]:
        log.warning("%s. To see which, run: fbcc inspect %s", warning, name)
    return result | {"repeat": repeat}


def execute_alone(run: Run, key: RunKey, stream: Stream, placement: Placement, store: "Store | None") -> Result:
    """Train a run that is no part of an experiment, showing its progress and tracking it."""
    with run.lock(key):
        with start_tracker(store) as tracker, show_progress(run.config.train, stream) as show:
            tracked = TrackedRun(run, key, tracker)

            def observe(event: Event) -> None:
                tracked(event)
                show(event)

            if not run.is_finished:
                tracked.report("running")
            try:
                run.train(key, stream, None, placement, observe)
            except KeyboardInterrupt:
                tracked.report("interrupted")
                raise
            except Exception as error:
                tracebacks.write(run.folder, tracebacks.format_error(error))
                tracked.report("failed", str(error))
                raise
            tracked.complete()
        return run.load_result(key)  # Now with its id in MLflow.
