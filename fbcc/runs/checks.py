"""Refusing a run that cannot work, before it trains."""

import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy

from fbcc.basics.errors import BadInput, Diverged
from fbcc.config import plugins
from fbcc.data.stream import Stream
from fbcc.model.model import Model
from fbcc.model.settings import ModelSettings
from fbcc.runs import plugin_metrics
from fbcc.runs.config import Config
from fbcc.runs.rehearsal import rehearse
from fbcc.runs.streams import Streams

log = logging.getLogger(__name__)


def check_run(config: Config, streams: Streams) -> dict[str, int]:
    """Refuse a run that cannot train on its data. Returns the parameter counts that it would end with."""
    stream = streams.index(config).positions
    plugin_metrics.require_working()
    require_work_for_each_worker(config, min(len(task.inputs) for task in stream.tasks))
    with _blame_plugins(config, "cannot build a model with the {}"):
        model = Model.new(config.planned_for(stream), stream.shape)
        if config.plugin_names():  # Only this needs the images, and loading them may copy them all.
            rehearse_plugins(model, streams.load(config))
        for task in stream.tasks:
            model.start_task(task.clusters)
        return model.end_task().count_parameters_by_role()


def require_work_for_each_worker(config: Config, images: int) -> None:
    workers, reason = config.scale.workers, config.method.single_worker_reason
    if workers > 1 and reason:
        raise BadInput(f"{config.method.name} cannot use scale.workers={workers}: {reason}")
    batch = min(config.train.batch_size, images)
    if batch < workers:
        raise BadInput(f"scale.workers={workers} is more than the {batch} images of the smallest batch")


def warn_of_unweighted_losses(configs: Iterable[Config]) -> None:
    """Warn of each plug-in loss that no config weights. A weight of 0 says that leaving it out is meant."""
    weighted = {name for config in configs for name in config.plugin_names()}
    for name in plugins.get_definitions("loss"):
        if f"loss {name}" not in weighted:
            log.warning("The plug-in loss %s has no weight, so it is off. Set method.weights.%s=1, or 0", name, name)


def rehearse_plugins(model: Model, stream: Stream) -> None:
    """Rehearse a copy of a model that uses plug-ins, so that their faults show before training."""
    if model.settings.plugin_names():
        with _blame_plugins(model.settings, "a trial step with the {} failed"), suppress(Diverged):
            rehearse(deepcopy(model), stream)


def _blame_plugins(settings: ModelSettings, message: str) -> AbstractContextManager[None]:
    names = settings.plugin_names()
    return plugins.blame_user_code(message.format(" and the ".join(names))) if names else nullcontext()
