"""`--dry-run`: the runs that a command would make, and the time and disk that they would take."""

import logging
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from fbcc.basics.wording import format_count
from fbcc.experiments import timing
from fbcc.experiments.timing import RunCost, TaskCost
from fbcc.runs.key import RunKey
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams
from fbcc.runtime.placement import Placement, ScaleSettings, get_cluster_address, is_in_ray, measure_machine, place
from fbcc.runtime.session import acquire_machines, count_runs_at_once, run_job
from fbcc.training import checkpoints

log = logging.getLogger(__name__)

# Overheads, in units of the time that a new process takes to import torch. That follows the machine's speed.
START, RAY, TRAIN_WORKERS, TRACKING, TRACKED_RUN, REPORT = 4, 9, 8, 3, 0.2, 2


class Allowance(NamedTuple):
    """What is left of a search's budget."""

    search: str
    seconds: float


class Expected(NamedTuple):
    run: Run
    chance: float = 1.0
    """The chance that it runs at all. A search's later rounds may not."""
    done: bool = False
    within: Allowance | None = None
    """The budget that must have room for it, after the runs that are listed before it."""


def forecast(
    runs: Sequence[Expected], streams: Streams, scale: ScaleSettings, alone: bool, price: float | None
) -> dict[str, Any]:
    """Return what `--dry-run --json` prints. `price` is for an hour of all the machines together."""
    waiting = [expected for expected in runs if not expected.done]
    count = seconds = most = size = embedding_seconds = 0.0
    listed = {expected.run.folder: {"name": expected.run.title, "state": "done", "seconds": 0.0} for expected in runs}
    if waiting:
        costs, placement, at_once = _time_runs(waiting, streams, scale, alone)
        unit, tracked = _time_import(), waiting[0].run.config.tracking.enabled
        trained_on_workers = placement.workers > (0 if alone else 1)
        shared: dict[str, float] = {}
        embedding: dict[Hashable, float] = {}
        start = unit * (START + RAY * bool(placement.workers) + TRACKING * tracked + REPORT * (not alone))
        spent = defaultdict[Allowance | None, float](lambda: start)
        for run, chance, _, within in waiting:
            cost = costs[timing.classify_cost(run.config)]
            duration = _estimate_training(run, cost.tasks, shared) / max(1, placement.workers)
            duration += unit * (TRACKED_RUN * tracked + TRAIN_WORKERS * trained_on_workers)
            spent[within] += chance * duration / at_once
            if within and spent[within] > within.seconds:
                del listed[run.folder]
                continue
            listed[run.folder] |= {"state": "to run" if chance == 1 else "if needed", "seconds": duration}
            count, seconds, most = count + chance, seconds + chance * duration, most + duration
            copies_of_the_model = 1 + (tracked and (alone or not run.config.has_backbone))
            size += chance * cost.tasks[-1].size * (checkpoints.MAX_KEPT + copies_of_the_model)
            if run.config.teacher not in embedding:  # Runs that lie together share its file.
                size += cost.backbone_size * (1 + tracked)
            embedding |= {rows: max(needed, embedding.get(rows, 0)) for rows, needed in cost.embedding.items()}
        size += min(sum(shared.values()), scale.prefix_cache_gb * 1e9)
        embedding_seconds = sum(embedding.values()) / at_once
        start += embedding_seconds
        seconds, most = (start + work / min(at_once, len(waiting)) for work in (seconds, most))
    return {
        "runs": round(count),
        "done": len(runs) - len(waiting),
        "seconds": seconds,
        "most_seconds": most,
        "embedding_seconds": embedding_seconds,
        "bytes": round(size),
        "cost": None if price is None else price * seconds / 3600,
        "plan": list(listed.values()),
    }


def _time_runs(
    runs: Sequence[Expected], streams: Streams, scale: ScaleSettings, alone: bool
) -> tuple[dict[str, RunCost], Placement, int]:
    """Time each kind of run on one worker of the cluster, if there is one, and else in this process."""
    kinds = {timing.classify_cost(expected.run.config): expected.run for expected in runs}
    log.info("Timing a few steps of %s of run", format_count(len(kinds), "kind"))
    work = [(run.config, streams.load(run.config)) for run in kinds.values()]
    code = [plugin for run in kinds.values() for plugin in run.plugins]
    on_rows = not alone and all(streams.gives_rows(run.config) for run in kinds.values())
    with ExitStack() as stack:
        if on_cluster := bool(scale.workers and (get_cluster_address() or is_in_ray())):
            placement = stack.enter_context(acquire_machines(scale, alone=alone))
            one = placement._replace(workers=1, min_workers=None)
        else:
            placement = place(scale, alone=alone)
            in_process = {"workers": 0, "min_workers": None, "cpus": placement.cpus} if scale.workers else {}
            one = stack.enter_context(acquire_machines(scale.model_copy(update=in_process), alone=alone))
        placement = placement.adapt_to_rows(scale) if on_rows else placement
        at_once = count_runs_at_once(placement) if on_cluster else placement.count_runs([measure_machine()])
        costs = run_job(partial(timing.measure_all, work, code, placement.device), one, lambda event: None)
        return dict(zip(kinds, costs, strict=True)), placement, at_once


def _estimate_training(run: Run, costs: list[TaskCost], shared: dict[str, float]) -> float:
    """Estimate the tasks that a run has not finished, and that no run before it shares. Adds those to `shared`."""
    finished = [
        task
        for task in range(1, len(costs) + 1)
        if checkpoints.get_task_end_path(run.folder / "checkpoints", task).exists()
    ]
    seconds, key = 0.0, RunKey.from_config(run.config)
    for task, cost in list(enumerate(costs, 1))[max(finished, default=0) :]:
        prefix = key.digest_prefix(task)
        if prefix not in shared:
            seconds += run.config.train.epochs_in(task) * cost.seconds_per_epoch + cost.seconds_to_finish
        if run.prefixes:
            shared[prefix] = cost.size
    return seconds


def _time_import() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-c", "import torch"], check=True)
    return time.perf_counter() - started
