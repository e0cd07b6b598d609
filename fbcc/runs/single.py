"""`fbcc train`: one run over a stream of tasks."""

import logging
from contextlib import nullcontext

from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.layers import layered, own_files
from fbcc.config.plan import Plan
from fbcc.runs import checks
from fbcc.runs import plan as plans
from fbcc.runs.run import IDLE, Result, Run, store_for
from fbcc.runs.streams import Streams
from fbcc.runtime.session import placed
from fbcc.storage.workspace import new_name

log = logging.getLogger(__name__)


def load(source: str, overrides: Flat, streams: Streams) -> tuple[Run, Plan]:
    """Check a run before anything starts. Refuses a name that belongs to a different run."""
    workspace = streams.workspace
    preset, files = own_files(source)
    name = plans.folder_name(layered(*files, overrides).get("name"))
    plan = plans.load(workspace.run(name) if name else None)
    written = layered(plan.base(preset), *files, overrides)
    plugins.load(written.get("plugins"))
    config = plans.configure(plan, written)
    name = name or new_name(config.data.name)
    config = config.model_copy(update={"name": name})
    stream = streams.of(config)
    checks.check(config, stream)
    checks.warn_of_unweighted_losses([config])
    run = Run(config, workspace.run(name), store_for(config, workspace))
    run.require_unchanged(stream)
    return run, plan


def train(run: Run, plan: Plan, streams: Streams) -> Result:
    name, stream, workspace = run.config.name, streams.of(run.config), streams.workspace
    workspace.prepare()
    tracking_uri = run.store.uri if run.store else None
    machines = nullcontext(IDLE) if run.finished else placed(run.config.scale, True, workspace.root, tracking_uri)
    with machines as placement:
        plans.save(plan, run.folder)
        images = sum(len(task.inputs) for task in stream.tasks)
        log.info("Run %s: %d tasks, %s images. To resume it, add name=%s", name, len(stream.tasks), f"{images:,}", name)
        result = run.execute_alone(stream, placement)
    for warning in result["warnings"]:
        log.warning(warning)
    return result
