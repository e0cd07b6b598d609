"""`fbcc train`: one run over a stream of tasks."""

import logging
from contextlib import nullcontext
from typing import NamedTuple

from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.layers import layered, own_files
from fbcc.config.plan import Plan
from fbcc.config.reading import Source
from fbcc.runs import checks
from fbcc.runs import plan as plans
from fbcc.runs.inputs import Inputs
from fbcc.runs.run import IDLE, Result, Run, store_for
from fbcc.runs.streams import Streams
from fbcc.runtime.session import placed
from fbcc.storage.workspace import new_name

log = logging.getLogger(__name__)


class Single(NamedTuple):
    run: Run
    plan: Plan
    inputs: Inputs


def load(source: Source, overrides: Flat, streams: Streams) -> Single:
    """Check a run before anything starts. Refuses a name that belongs to a different run."""
    workspace = streams.workspace
    preset, files = own_files(source)
    own = [*(file.content for file in files), overrides]
    name = plans.folder_name(layered(*own).get("name"))
    plan = plans.load(workspace.run(name) if name else None)
    written = layered(plan.base(preset), *own)
    plugins.load(written.get("plugins"))
    config = plans.configure(plan, written)
    name = name or new_name(config.data.name)
    config = config.model_copy(update={"name": name})
    stream = streams.of(config)
    checks.check(config, stream)
    checks.warn_of_unweighted_losses([config])
    run = Run(config, workspace.run(name), store_for(config, workspace))
    run.require_unchanged(stream)
    return Single(run, plan, Inputs.of(files, [config]))


def train(single: Single, streams: Streams) -> Result:
    run, plan, inputs = single
    name, stream, workspace = run.config.name, streams.of(run.config), streams.workspace
    workspace.prepare()
    tracking_uri = run.store.uri if run.store else None
    machines = nullcontext(IDLE) if run.finished else placed(run.config.scale, True, workspace.root, tracking_uri)
    with machines as placement:
        plans.save(plan, run.folder)
        images = sum(len(task.inputs) for task in stream.tasks)
        log.info("Run %s: %d tasks, %s images. To resume it, add name=%s", name, len(stream.tasks), f"{images:,}", name)
        result = run.execute_alone(stream, placement)
    repeat = inputs.command("train", run.config.plugins)
    inputs.set_repeat(inputs.repeating(run.config.flat()), repeat)
    inputs.save(run.folder)
    if run.store and result["run_id"]:
        inputs.track(run.store, result["run_id"])
    for warning in result["warnings"]:
        log.warning(warning)
    return result | {"repeat": repeat}
