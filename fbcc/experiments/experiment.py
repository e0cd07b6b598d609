"""The many runs of one search or study: where they are kept and tracked, and running them side by side."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from fbcc import storage
from fbcc.basics.errors import BadInput, Diverged, RunFailed, out_of_memory
from fbcc.basics.wording import so_many
from fbcc.config import code
from fbcc.config.keys import Flat
from fbcc.config.plugins import Plugin
from fbcc.data.stream import Stream
from fbcc.evaluation import results
from fbcc.evaluation.statistics import Comparison, Estimate, estimate
from fbcc.experiments import report
from fbcc.experiments.prefixes import PrefixCache
from fbcc.experiments.report import Document
from fbcc.experiments.spec import Spec
from fbcc.runs import plan as plans
from fbcc.runs import progress_file
from fbcc.runs.config import Config
from fbcc.runs.identity import claim, require_unchanged, require_visible
from fbcc.runs.inputs import Inputs
from fbcc.runs.run import IDLE, Result, Run, store_for
from fbcc.runs.streams import Streams
from fbcc.runs.workspace import status
from fbcc.runtime.placement import Placement, ScaleSettings
from fbcc.runtime.session import placed, runs_at_once

log = logging.getLogger(__name__)

K = TypeVar("K")
BESIDE = ("heads", "experts")


class Failure(NamedTuple):
    reason: str
    diverged: bool = False


@dataclass(frozen=True)
class Seeds:
    """One config's runs, by seed."""

    finished: dict[int, Result]
    failed: dict[int, str]

    def values(self, metric: str) -> dict[int, float]:
        by_seed = {seed: results.metrics(result) for seed, result in self.finished.items()}
        return {seed: metrics[metric] for seed, metrics in by_seed.items() if metric in metrics}

    def estimate(self, metric: str) -> Estimate | None:
        values = self.values(metric)
        return estimate(list(values.values())) if values else None

    def is_identical_to(self, other: "Seeds") -> bool:
        """On every seed that both finished, and on at least one."""
        both = self.finished.keys() & other.finished.keys()
        return bool(both) and all(results.are_identical(self.finished[seed], other.finished[seed]) for seed in both)

    def comparison_with(self, other: "Seeds", metric: str) -> Comparison:
        if self.is_identical_to(other):
            return "same computation"
        return "count" if results.is_count(metric) else "test"

    def beside(self, metric: str) -> dict[str, Estimate]:
        """The same metric by each assigner that was scored beside the model's own."""
        estimates = {name: self.estimate(f"{name}/{metric}") for name in BESIDE}
        return {name: value for name, value in estimates.items() if value}


@dataclass
class Group:
    kind: Literal["search", "study"]
    spec: Spec
    streams: Streams
    placement: Placement = IDLE
    run_id: str | None = None
    """Of its own run in MLflow. It and the placement are known once the group has started."""

    def __post_init__(self) -> None:
        workspace = self.streams.workspace
        self.folder = (workspace.search if self.kind == "search" else workspace.study)(self.spec.name)
        self.store = store_for(self.spec.base, workspace)

    @contextmanager
    def started(
        self, identity: Flat, used: Sequence[Plugin], params: Flat, scale: ScaleSettings, expected: Flat
    ) -> Iterator[None]:
        """Holds its machines, its folder and its MLflow run.

        Refuses a folder that holds another `identity`, or that began with other code for these plug-ins.

        `expected` tells `fbcc status` and `fbcc ui` the `total` of its runs, the `metric` that ranks them, the
        settings that are `varied`, and perhaps the runs' `folders`.
        """
        workspace, store, name = self.streams.workspace, self.store, self.spec.name
        workspace.prepare()
        digests = code.digests(used) | {f"the code of the plug-in {plugin}": plugin.version for plugin in used}
        require_unchanged(self.folder, identity, digests)  # Before Ray starts.
        with self._machines(scale) as self.placement, storage.exclusive(self.folder):
            plans.save(self.spec.plan, self.folder)
            claim(self.folder, identity, digests)
            log.info("Running the %s %s. To resume it, add name=%s", self.kind, name, self.spec.resumes_as)
            tags = {
                "kind": self.kind,
                self.kind: name,
                "metric": expected["metric"],
                "varied": " ".join(expected["varied"]),
            }
            tracked = store and store.parent_run(self.folder, self.spec.experiment, name, params, tags)
            self.expect(**expected, complete=False, reason=None, resumes_as=self.spec.resumes_as)
            try:
                with tracked or nullcontext() as self.run_id:
                    yield
            except Exception as error:
                progress_file.write(self.folder, reason=str(error))
                raise
            progress_file.write(self.folder, complete=True)

    @contextmanager
    def _machines(self, scale: ScaleSettings) -> Iterator[Placement]:
        if self.placement.workers:  # A study has lent them to its search.
            yield self.placement
            return
        try:
            with placed(scale, False, self.streams.workspace.root, self.store.uri if self.store else None) as placement:
                yield placement
        finally:
            self.streams.references.clear()  # Another Ray may start, in which these mean nothing.

    def expect(self, **progress: object) -> None:
        """Tell `fbcc status` what is to come. It measures the pace from now."""
        progress_file.write(self.folder, **progress, started=time.time())
        progress_file.write(self.folder, done_before=status.done_in(self.folder))

    def keep(self, inputs: Inputs) -> None:
        inputs.save(self.folder)
        if self.store and self.run_id:
            inputs.track(self.store, self.run_id)

    def publish(self, document: Document, more: Mapping[str, str]) -> None:
        """Write its report and `more` files, and state its outcome in `fbcc status` and on its page in MLflow."""
        files = report.files(document, more)
        for name, content in files.items():
            storage.write(self.folder / name, content)
        progress_file.write(self.folder, outcome=" ".join(document.outcome))
        if self.store and self.run_id:
            from fbcc.tracking.store import tolerating_outage

            with tolerating_outage("record the report"):
                self.store.log_files(self.run_id, files)
                self.store.describe(self.run_id, report.description(document))

    def run(self, config: Config, folder: str, tags: Mapping[str, str], parent: str | None = None) -> Run:
        """After an outage the parent is unknown, and a later call nests the run."""
        under = {"mlflow.parentRunId": parent} if parent else {}
        cache = PrefixCache.of(config, self.streams.workspace)
        return Run(config, self.folder / folder, self.store, {self.kind: self.spec.name, **tags, **under}, cache)

    def run_all(self, runs: Sequence[tuple[K, Run]]) -> dict[K, Seeds]:
        """The runs of each key differ only in seed. Finished ones are not run again, and a failure stops no other."""
        outcomes: dict[int, Result | Failure] = {
            index: run.retold(self.streams.of(run.config)) for index, (_, run) in enumerate(runs) if run.finished
        }
        if outcomes:
            log.info("%d of %d runs have already finished", len(outcomes), len(runs))
        waiting = {index: run for index, (_, run) in enumerate(runs) if index not in outcomes}
        self.embed_for([run.config for run in waiting.values()])
        try:
            for index, outcome in self._on_ray(waiting) if self.placement.workers else self._in_turn(waiting):
                outcomes[index] = outcome
                if isinstance(outcome, Failure):
                    waiting[index].mark("failed", outcome.reason)
                log.info("[%d/%d] %s %s", len(outcomes), len(runs), waiting[index].title, _ending(outcome))
        finally:
            for index in sorted(waiting.keys() - outcomes.keys()):
                waiting[index].mark("interrupted")

        by_key = {key: Seeds({}, {}) for key, _ in runs}
        for index, (key, run) in enumerate(runs):
            if isinstance(outcome := outcomes[index], Failure):
                by_key[key].failed[run.config.seed] = outcome.reason
            else:
                by_key[key].finished[run.config.seed] = outcome
        return by_key

    def embed_for(self, configs: Sequence[Config]) -> None:
        """Embed these runs' images on all the group's machines. No run may hold one yet, or this would wait for it."""
        pool = None
        if self.placement.workers:
            pool = self.placement._replace(workers=self.at_once() * self.placement.workers, min_workers=1)
        for config in configs:
            self.streams.to_train_on(config, pool)

    def at_once(self) -> int:
        return runs_at_once(self.placement)

    def resources(self) -> dict[str, float]:
        """Of a run's own process. One that only waits on its workers holds no core, or they could never get theirs."""
        return {"CPU": self.placement.cpus, "GPU": self.placement.gpus} if self.placement.workers == 1 else {}

    def _in_turn(self, runs: dict[int, Run]) -> Iterator[tuple[int, Result | Failure]]:
        for index, run in runs.items():
            yield index, attempt(run, self.streams.to_train_on(run.config), self.placement, self.folder)

    def _on_ray(self, runs: dict[int, Run]) -> Iterator[tuple[int, Result | Failure]]:
        import ray

        # Ray retries only when the process is lost, and the run then resumes from its checkpoint.
        cpus, gpus = (self.resources().get(name, 0) for name in ("CPU", "GPU"))
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=self.placement.retries)(attempt)
        running, limit = dict[ray.ObjectRef, int](), self.at_once()
        queue = deque(starting_order({index: run.config.seed for index, run in runs.items()}, limit))
        try:
            while queue or running:
                while queue and len(running) < limit:
                    index = queue.popleft()
                    run = runs[index]
                    running[remote.remote(run, self.streams.in_ray(run.config), self.placement, self.folder)] = index
                (done,), _ = ray.wait(list(running))
                try:
                    outcome = ray.get(done)
                except ray.exceptions.RayError as error:
                    outcome = lost(error)
                yield running.pop(done), outcome
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


def starting_order(seeds: Mapping[int, int], at_once: int) -> list[int]:
    """The order in which to start runs, given each one's seed by its index.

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


def attempt(
    run: Run, stream: Stream, placement: Placement, home: Path, last_task: int | None = None
) -> Result | Failure:
    """Errors are returned, because Ray would take a raised one for a reason to try again."""
    try:
        require_visible(home)
        if placement.workers <= 1:
            # Training imports these on first use, which would add seconds to one run of a comparison.
            import sklearn.cluster  # noqa: F401
            import torch._dynamo  # noqa: F401

        # A one-worker run trains in the process that Ray gave it, which saves starting a worker group.
        return run.execute(
            stream, placement if placement.workers > 1 else placement._replace(workers=0), last_task=last_task
        )
    except (BadInput, RunFailed) as error:
        return Failure(str(error), isinstance(error, Diverged))
    except Exception as error:
        return Failure(out_of_memory(error) or f"{type(error).__name__}: {error}")


def lost(error: Exception | None) -> Failure:
    """What Ray's own error says of a run. One with a cause comes from code, such as a node's failure to import ours."""
    cause = getattr(error, "cause", None)
    if cause:
        return Failure(f"{type(cause).__name__}: {cause}")
    return Failure(f"its process was lost: {error}" if error else "its process was lost")


def _ending(outcome: Result | Failure) -> str:
    if isinstance(outcome, Failure):
        return f"failed: {outcome.reason}"
    finished, shared = f"finished in {outcome['seconds']:.0f} s", len(outcome["shared_tasks"])
    return f"{finished}, counting {so_many(shared, 'task')} shared with other runs" if shared else finished
