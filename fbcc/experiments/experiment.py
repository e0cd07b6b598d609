"""An experiment is a search or a study. This holds its folder, its machines and its own run in MLflow."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Literal

from fbcc import storage
from fbcc.basics.wording import format_count
from fbcc.config.keys import Flat
from fbcc.experiments.executor import Executor, LocalExecutor
from fbcc.experiments.ledger import LedgerKeeper
from fbcc.experiments.live_report import EARLIER_PAGE_FILE, Details, LiveReport, keep_earlier_page
from fbcc.experiments.prefixes import PrefixCache
from fbcc.experiments.runner import Machines, Runner
from fbcc.experiments.spec import Spec
from fbcc.reports.document import PAGE_FILE, Document, render_files, to_description
from fbcc.reports.latex import to_latex
from fbcc.runs import plan as plans
from fbcc.runs import progress_file
from fbcc.runs.announcing import announce
from fbcc.runs.archive import Archive
from fbcc.runs.config import Config
from fbcc.runs.key import RunKey
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams
from fbcc.runs.tracked import open_store, start_tracker
from fbcc.runs.workspace import status
from fbcc.runtime.placement import ScaleSettings
from fbcc.runtime.session import acquire_machines
from fbcc.tracking.record import Page, RunRecord

log = logging.getLogger(__name__)


class Experiment:
    runner: Runner
    """What executes its runs, once it has started."""

    def __init__(self, kind: Literal["search", "study"], spec: Spec, streams: Streams):
        self.kind, self.spec, self.streams = kind, spec, spec.screen(streams)
        workspace = streams.workspace
        self.folder = (workspace.search_folder if kind == "search" else workspace.study_folder)(spec.name)
        self.store = open_store(spec.base, workspace)
        self.mlflow_id: str | None = None  # It is unknown before the start, and after an outage.
        self._is_published = False

    @contextmanager
    def acquire(self, scale: ScaleSettings, configs: Sequence[Config]) -> Iterator[Machines]:
        """Hold machines for runs like `configs`."""
        workspace, in_cloud = self.streams.workspace, bool(self.store and self.store.is_server)
        workspace.prepare()
        with acquire_machines(scale, alone=False, shared=workspace.root, in_cloud=in_cloud) as placement:
            for_runs = placement.adapt_to_rows(scale) if all(map(self.streams.gives_rows, configs)) else placement
            executor: Executor = LocalExecutor(for_runs)
            if placement.workers:
                from fbcc.experiments.ray_executor import RayExecutor

                executor = RayExecutor(for_runs)
            if placement.workers and not (placement.embedded or scale.parallel):
                log.info(
                    "The living nodes hold %s at once. To make an autoscaling cluster grow, set scale.parallel higher",
                    format_count(executor.count_slots(), "run"),
                )
            try:
                yield Machines(executor, placement)
            finally:
                executor.release()

    @contextmanager
    def start(
        self,
        key: RunKey,
        machines: Machines,
        configs: Sequence[Config],
        params: Flat,
        expected: Flat,
        add_details: Details = lambda document: document,
    ) -> Iterator[None]:
        """Hold its folder, its MLflow run and its live report. A folder that holds other work is refused.

        `expected` tells `fbcc status` and `fbcc ui` the `total` of its runs, the `metric` that ranks them, the
        settings that are `varied`, and perhaps the runs' `folders`.
        """
        spec, varied = self.spec, " ".join(expected["varied"])
        with ExitStack() as stack:
            stack.enter_context(storage.lock_for_writing(self.folder))
            plans.save(spec.plan, self.folder)
            key.store(self.folder)
            log.info("Running the %s %s. To resume it, add name=%s", self.kind, spec.name, spec.resumes_as)
            announce(self.folder, spec.command, configs, spec.data_title)
            log.info("Its report follows it: %s", self.folder / PAGE_FILE)
            if progress_file.read(self.folder).get("complete", True):
                keep_earlier_page(self.folder)
            self.expect(**expected, stage="starting", complete=False, reason=None, resumes_as=spec.resumes_as)
            tracker = stack.enter_context(start_tracker(self.store))
            if tracker:
                tags = {"kind": self.kind, self.kind: spec.name, "metric": expected["metric"], "varied": varied}
                record = RunRecord(self.folder, spec.experiment, spec.name, params, tags)
                self.mlflow_id = stack.enter_context(tracker.open_parent(record))
            keeper = LedgerKeeper(self.folder, spec.ledger, self.streams) if self.kind == "search" else None
            self.runner = Runner(machines, self.streams, tracker, self.folder, keeper)
            stack.callback(self.runner.interrupt)
            self._live = LiveReport(self.folder, add_details, lambda shown, page: self._show(shown, {PAGE_FILE: page}))
            self._live.start()
            try:
                yield
            except BaseException as error:
                reason = str(error) if isinstance(error, Exception) else None
                progress_file.write(self.folder, reason=reason)
                if not self._is_published:
                    self._live.write_ending(reason)
                raise
            progress_file.write(self.folder, complete=True)

    def for_column(self, spec: Spec) -> "Experiment":
        """Return the experiment as one of a study's data sets sees it, with only the images that may judge there."""
        column = copy(self)
        column.spec, column.streams = spec, spec.screen(self.streams)
        column.runner = copy(self.runner)
        column.runner.streams = column.streams
        return column

    def expect(self, **progress: object) -> None:
        """Tell `fbcc status` what is to come. It measures the pace from now."""
        progress_file.write(self.folder, **progress, started=time.time())
        progress_file.write(self.folder, done_before=status.count_done(self.folder))  # Among the `folders` just given.

    def enter_stage(self, stage: str, runs: int) -> None:
        """Tell `fbcc status` what it does now, and how many more runs that takes."""
        progress_file.write(self.folder, stage=stage, total=round(status.count_done(self.folder)) + runs)

    def save_inputs(self, inputs: Archive) -> None:
        inputs.save(self.folder)
        if self.store and self.mlflow_id:
            inputs.log_to_mlflow(self.store, self.mlflow_id)

    def publish(self, document: Document, more: Mapping[str, str]) -> None:
        """Write its report and `more` files, and state its outcome in `fbcc status` and on its page in MLflow."""
        self._live.stop()
        files = render_files(document, {**more, "report.tex": to_latex(document)})
        for name, content in files.items():
            storage.write(self.folder / name, content)
        self._is_published = True
        (self.folder / EARLIER_PAGE_FILE).unlink(missing_ok=True)
        progress_file.write(self.folder, outcome=" ".join(document.outcome))
        self._show(document, files)
        self.runner.flush()

    def _show(self, document: Document, files: Mapping[str, bytes]) -> None:
        if self.runner.tracker and self.mlflow_id:
            self.runner.tracker.show(Page(self.mlflow_id, files, to_description(document)))

    def plan_run(
        self, config: Config, folder: str, tags: Mapping[str, str], parent: str | None, *, shares_prefixes: bool = True
    ) -> Run:
        """Describe one of its runs. After an outage the `parent` in MLflow is unknown, and a later call nests it."""
        nesting = {"mlflow.parentRunId": parent} if parent else {}
        prefixes = PrefixCache.from_config(config, self.streams.workspace) if shares_prefixes else None
        all_tags = {self.kind: self.spec.name, **tags, **nesting}
        return Run(config, self.folder / folder, all_tags, prefixes, experiment=self.spec.experiment)
