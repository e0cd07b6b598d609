"""The way of every run of an experiment: its key and its rows, the executor, and its record in MLflow."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from fbcc.basics.allocator import release_freed_memory
from fbcc.basics.wording import format_count
from fbcc.data.embedder import BatchFunction
from fbcc.evaluation.results import flatten_metrics
from fbcc.evaluation.statistics import Score
from fbcc.experiments.executor import Ending, Executor, Job
from fbcc.experiments.ledger import LedgerKeeper
from fbcc.experiments.one_code import place_under_one_code
from fbcc.experiments.seed_results import SeedResults
from fbcc.model.folder import name_backbone_file
from fbcc.networks.backbone import Backbone, StoredBackbone
from fbcc.runs import progress_file, tracebacks
from fbcc.runs.config import Config
from fbcc.runs.identity import has_begun
from fbcc.runs.resampling import resample
from fbcc.runs.run import Result, Run
from fbcc.runs.streams import Streams
from fbcc.runs.tracked import TrackedRun
from fbcc.runtime.placement import Placement
from fbcc.runtime.session import count_runs_at_once, make_mapper
from fbcc.training.events import Event, TaskDone

if TYPE_CHECKING:
    from fbcc.tracking.tracker import Tracker

log = logging.getLogger(__name__)

K = TypeVar("K")


class Machines(NamedTuple):
    """What an experiment computes on. A study lends its own to its searches."""

    executor: Executor
    embedding: Placement
    """What each run would get if it took pixels. That embeds, even where the runs train on cores."""


class Runner:
    def __init__(
        self, machines: Machines, streams: Streams, tracker: "Tracker | None", home: Path, keeper: LedgerKeeper | None
    ):
        """A search gives the `keeper` of its ledger."""
        self.executor, self.embedding = machines
        self.streams, self.tracker, self.home, self.keeper = streams, tracker, home, keeper
        self.running: dict[Job, TrackedRun] = {}
        self.has_upgraded = False
        """Whether it has made a run again, because other learning code had made it."""
        self._backbones: dict[str, StoredBackbone] = {}
        self._failures: dict[Path, str] = {}
        self._resampled: dict[tuple[Path, str], Score] = {}

    def track(self, run: Run) -> TrackedRun:
        """Return the observer of a run. A folder that holds another run is refused."""
        key = self.streams.make_key(run.config)
        key.require_match(run.folder)
        if self.keeper:
            self.keeper.enter(run.config.data)
        return TrackedRun(run, key, self.tracker)

    def embed(self, configs: Iterable[Config]) -> None:
        """Embed the images that these runs lack, on all the machines. No run may be under way."""

        def map_on_all_machines(function: BatchFunction, images: Sequence[np.ndarray]) -> Iterable[np.ndarray]:
            pool = self.embedding
            if not pool.one_machine:
                self.executor.release()  # Its idle processes hold the cores.
                pool = pool._replace(workers=count_runs_at_once(pool) * pool.workers, min_workers=1)
            return make_mapper(pool)(function, images)

        for config in configs:
            self.streams.embed(config, map_on_all_machines)
        release_freed_memory()

    def submit(
        self, run: Run, rungs: Sequence[int] = (), judge: Callable[[list[Event]], None] = lambda history: None
    ) -> None:
        """Start a run. After each task in `rungs`, `judge` gets its history, and may raise `Pruned`."""
        tracked = self.track(run)
        stream, backbone = self.streams.embed(run.config, make_mapper(self.embedding._replace(one_machine=True)))
        job = Job(run, tracked.key, stream, self._store(backbone) if backbone else None, self.home, rungs)

        def observe(event: Event) -> None:
            tracked(event)
            if isinstance(event, TaskDone) and event.task in rungs:
                judge([heard for heard in tracked.history if heard.task <= event.task])

        self.running[job] = tracked
        self.executor.submit(job, observe)

    def wait(self) -> tuple[TrackedRun, Ending]:
        """Return the next run to end. The caller reports how, because a search may yet fail a complete run."""
        job, ending = self.executor.wait()
        if ending.state == "failed":  # A process that was lost could not note it.
            progress_file.write(job.run.folder, reason=ending.reason)
        if ending.traceback:
            tracebacks.write(job.run.folder, ending.traceback)
        return self.running.pop(job), ending

    def flush(self) -> None:
        """Wait until MLflow has every run, so that their ids are known."""
        if self.tracker:
            self.tracker.flush()

    def interrupt(self) -> None:
        """Report the runs that are still under way as interrupted."""
        for tracked in self.running.values():
            if has_begun(tracked.run.folder):
                tracked.report("interrupted")

    def run_all(self, runs: Sequence[tuple[K, Run]], metrics: Sequence[str]) -> dict[K, SeedResults]:
        """Finish all the runs that are to be compared on `metrics`. Those under one key differ only in seed."""
        planned = [run for _, run in runs]
        placed = place_under_one_code(planned)
        moved = [new for new, old in zip(placed, planned, strict=True) if new.folder != old.folder]
        if to_repeat := [run for run in moved if not run.is_finished]:
            counted = format_count(len(to_repeat), "run")
            log.warning("An earlier release made %s. They stay, and are made again to be compared", counted)
            self.has_upgraded = True
        all_tracked = list(map(self.track, placed))
        self._finish(all_tracked)

        by_key = {key: SeedResults({}, {}) for key, _ in runs}
        for (key, _), tracked in zip(runs, all_tracked, strict=True):
            run, seed = tracked.run, tracked.run.config.seed
            if run.folder in self._failures:
                by_key[key].failed[seed] = self._failures[run.folder]
                continue
            by_key[key].finished[seed] = result = run.load_result(tracked.key)
            for metric, score in self._resample(run, result, metrics).items():
                by_key[key].resampled.setdefault(metric, {})[seed] = score
        return by_key

    def _finish(self, all_tracked: Sequence[TrackedRun]) -> None:
        """Finish these runs. A failure stops no other, and is not tried again in this command."""
        for tracked in all_tracked:
            if tracked.run.is_finished:
                tracked.complete()
        runs = [tracked.run for tracked in all_tracked]
        unfinished = [run for run in runs if not (run.is_finished or run.folder in self._failures)]
        if done := len(runs) - len(unfinished):
            log.info("%d of %d runs have already finished", done, len(runs))

        self.embed(run.config for run in unfinished)
        slots = self.executor.count_slots()
        order = order_starts({index: run.config.seed for index, run in enumerate(unfinished)}, slots)
        queue = deque(unfinished[index] for index in order)
        while queue or self.running:
            while queue and len(self.running) < slots:
                self.submit(queue.popleft())
            tracked, ending = self.wait()
            if ending.state == "complete":
                outcome = _describe_result(tracked.complete())
            else:
                tracked.report("failed", ending.reason)
                self._failures[tracked.run.folder] = str(ending.reason)
                outcome = f"failed: {ending.reason}{tracebacks.point_to(tracked.run.folder)}"
            done += 1
            log.info("[%d/%d] %s %s", done, len(runs), tracked.run.title, outcome)
        self.flush()

    def _resample(self, run: Run, result: Result, metrics: Sequence[str]) -> dict[str, Score]:
        """Return the scores of those of the metrics that the run has, under any assigner or subset."""
        endings = tuple(f"/{metric}" for metric in metrics)
        values = {name: value for name, value in flatten_metrics(result).items() if f"/{name}".endswith(endings)}
        if missing := [name for name in values if (run.folder, name) not in self._resampled]:
            history = run.read_history()
            self._resampled |= {(run.folder, name): resample(history, name, values[name]) for name in missing}
        return {name: self._resampled[run.folder, name] for name in values}

    def _store(self, backbone: Backbone) -> StoredBackbone:
        """Write a backbone's weights once, for every run's model folder to link to."""
        if backbone.checksum not in self._backbones:
            self._backbones[backbone.checksum] = StoredBackbone(backbone, self.home / name_backbone_file(backbone))
        return self._backbones[backbone.checksum]


def order_starts(seeds: Mapping[int, int], at_once: int) -> list[int]:
    """Return the order in which to start runs, given each one's seed by its index.

    Only runs with the same seed share prefixes, so those that start together should differ in seed, or one would
    wait for the other. The seeds go in batches of `at_once`, which keeps their pairs whole and their prefixes fresh.
    """
    distinct = sorted(set(seeds.values()))
    last_batch = max(0, len(distinct) // at_once - 1)  # It takes in the seeds that are too few for another.
    batch = {seed: min(position // at_once, last_batch) for position, seed in enumerate(distinct)}
    turns, turn = Counter[int](), {}
    for index, seed in seeds.items():
        turn[index] = turns[seed]
        turns[seed] += 1
    return sorted(seeds, key=lambda index: (batch[seeds[index]], turn[index]))


def _describe_result(result: Result) -> str:
    finished, shared = f"finished in {result['seconds']:.0f} s", len(result["shared_tasks"])
    return f"{finished}, counting {format_count(shared, 'task')} shared with other runs" if shared else finished
