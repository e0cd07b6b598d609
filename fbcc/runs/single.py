"""`fbcc train`: one run over a stream of tasks."""

import logging
from contextlib import nullcontext

from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.layers import layered, preset_settings
from fbcc.runs import checks
from fbcc.runs.config import explain_old_spelling, make_config
from fbcc.runs.identity import format_of
from fbcc.runs.run import IDLE, Result, Run, store_for
from fbcc.runs.streams import Streams
from fbcc.runtime.session import placed
from fbcc.storage.workspace import new_name

log = logging.getLogger(__name__)


def plan(preset: str, overrides: Flat, streams: Streams) -> Run:
    written = layered(preset_settings(preset), overrides)
    if name := written.get("name"):
        written = layered(preset_settings(preset, version=format_of(streams.workspace.run(str(name)))), overrides)
    plugins.load(written.get("plugins"))
    explain_old_spelling(config := make_config(written), written)
    name = config.name or new_name(config.data.name)
    config = config.model_copy(update={"name": name})
    checks.check(config, streams.of(config))
    run = Run(config, streams.workspace.run(name), store_for(config, streams.workspace))
    if run.folder.exists():
        run.claim(streams.of(config))
    return run


def train(run: Run, streams: Streams) -> Result:
    config, name, stream, workspace = run.config, run.config.name, streams.of(run.config), streams.workspace
    workspace.prepare()
    machines = (
        nullcontext(IDLE)
        if run.finished
        else placed(config.scale, True, workspace.root, run.store.uri if run.store else None)
    )
    with machines as placement:
        images = sum(len(task.images) for task in stream.tasks)
        log.info("Run %s: %d tasks, %s images. To resume it, add name=%s", name, len(stream.tasks), f"{images:,}", name)
        result = run.execute_alone(stream, placement)
    for warning in result["warnings"]:
        log.warning(warning)
    return result
