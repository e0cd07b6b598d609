"""`--dry-run`: the runs that a command would make, and the time and disk that they would take."""

import logging
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from fbcc.basics.wording import so_many
from fbcc.experiments import timing
from fbcc.experiments.timing import RunCost, TaskCost
from fbcc.networks.teachers import TeacherSettings
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams
from fbcc.runtime.placement import Placement, ScaleSettings, given_cluster, in_ray, place, this_machine
from fbcc.runtime.session import perform, placed, runs_at_once
from fbcc.training import checkpoints

log = logging.getLogger(__name__)

# Overheads, in units of the time that a new process takes to import torch. That follows the machine's speed.
START, RAY, TRAIN_WORKERS, TRACKING, TRACKED_RUN, REPORT = 4, 9, 8, 3, 0.8, 2


class Allowance(NamedTuple):
    """What is left of a search's budget."""

    search: str
    seconds: float


class Expected(NamedTuple):
    run: Run
    chance: float = 1.0
    """That it runs at all. A search's later rounds may not."""
    done: bool = False
    within: Allowance | None = None
    """It runs only if that has room for it, after the runs that are listed before it."""


def forecast(
    runs: Sequence[Expected], streams: Streams, scale: ScaleSettings, alone: bool, price: float | None
) -> dict[str, Any]:
    """What `--dry-run --json` prints. `price` is for an hour of all the machines together."""
    waiting = [expected for expected in runs if not expected.done]
    count = seconds = most = size = 0.0
    listed = {expected.run.folder: {"name": expected.run.title, "state": "done", "seconds": 0.0} for expected in runs}
    if waiting:
        costs, placement, at_once = _time(waiting, streams, scale, alone)
        unit, tracked = _import_seconds(), bool(waiting[0].run.store)
        trained_on_workers = placement.workers > (0 if alone else 1)
        shared: dict[str, float] = {}
        embedding: dict[TeacherSettings, float] = {}
        start = unit * (START + RAY * bool(placement.workers) + TRACKING * tracked + REPORT * (not alone))
        spent = defaultdict[Allowance | None, float](lambda: start)
        for run, chance, _, within in waiting:
            cost = costs[timing.kind_of(run.config)]
            own = _training(run, cost.tasks, shared) / max(1, placement.workers)
            own += unit * (TRACKED_RUN * tracked + TRAIN_WORKERS * trained_on_workers)
            spent[within] += chance * own / at_once
            if within and spent[within] > within.seconds:
                del listed[run.folder]
                continue
            listed[run.folder] |= {"state": "to run" if chance == 1 else "if needed", "seconds": own}
            count, seconds, most = count + chance, seconds + chance * own, most + own
            copies_of_the_model = 1 + (tracked and (alone or not run.config.has_backbone))
            size += chance * cost.tasks[-1].size * (checkpoints.KEPT + copies_of_the_model)
            if run.config.teacher not in embedding:  # Runs that lie together share its file.
                size += cost.backbone_size * (1 + tracked)
            embedding[run.config.teacher] = max(cost.seconds_to_embed, embedding.get(run.config.teacher, 0))
        size += min(sum(shared.values()), scale.prefix_cache_gb * 1e9)
        start += sum(embedding.values()) / at_once
        seconds, most = (start + work / min(at_once, len(waiting)) for work in (seconds, most))
    return {
        "runs": round(count),
        "done": len(runs) - len(waiting),
        "seconds": seconds,
        "most_seconds": most,
        "bytes": round(size),
        "cost": None if price is None else price * seconds / 3600,
        "plan": list(listed.values()),
    }


def _time(
    runs: Sequence[Expected], streams: Streams, scale: ScaleSettings, alone: bool
) -> tuple[dict[str, RunCost], Placement, int]:
    """On one worker of the cluster, if there is one, and else in this process."""
    kinds = {timing.kind_of(expected.run.config): expected.run for expected in runs}
    log.info("Timing a few steps of %s of run", so_many(len(kinds), "kind"))
    work = [(run.config, streams.of(run.config)) for run in kinds.values()]
    job = partial(timing.measure_all, work, [plugin for run in kinds.values() for plugin in run.used_plugins])
    with ExitStack() as stack:
        if scale.workers and (given_cluster() or in_ray()):
            placement = stack.enter_context(placed(scale, alone))
            one, at_once = placement._replace(workers=1, min_workers=None), runs_at_once(placement)
        else:
            placement = place(scale, alone=alone)
            here = scale.model_copy(
                update={"workers": 0, "min_workers": None, "cpus": placement.cpus} if scale.workers else {}
            )
            one = stack.enter_context(placed(here, alone))
            at_once = placement.runs_on([this_machine()]) if scale.workers else 1
        return dict(zip(kinds, perform(job, one, lambda event: None), strict=True)), placement, at_once


def _training(run: Run, costs: list[TaskCost], shared: dict[str, float]) -> float:
    """Of the tasks that it has not finished, and that no run before it shares. Adds those to `shared`."""
    finished = [
        task for task in range(1, len(costs) + 1) if checkpoints.after_task(run.folder / "checkpoints", task).exists()
    ]
    seconds = 0.0
    for task, cost in list(enumerate(costs, 1))[max(finished, default=0) :]:
        prefix = repr([task, run.config.through(task), run.config.stream_key])
        if prefix not in shared:
            seconds += run.config.train.epochs_in(task) * cost.seconds_an_epoch + cost.seconds_to_finish
        if run.cache:
            shared[prefix] = cost.size
    return seconds


def _import_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-c", "import torch"], check=True)
    return time.perf_counter() - started
