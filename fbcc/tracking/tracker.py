"""Calling `sync` from a thread, so that a slow or absent store never holds training up."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from fbcc.tracking import views
from fbcc.tracking.record import Page, RunRecord, State
from fbcc.tracking.store import Store, tolerate_outage
from fbcc.tracking.sync import sync

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SYNCS = 3  # Not 5, at which MLflow's server closes an idle connection.
SECONDS_UNSEEN = 10
"""A run appears once it has ended or is this old. Sending a short run in one piece takes far less time."""


class Tracker:
    """Keeps MLflow up to date with all the runs of one command. Only the command's own process talks to MLflow."""

    def __init__(self, store: Store):
        self.store = store
        self._unsent: dict[Path, RunRecord] = {}
        self._unsent_page: Page | None = None
        self._unsent_lock, self._sending = threading.Lock(), threading.Lock()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_sending, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        self.flush()

    def update(self, record: RunRecord) -> None:
        """Have MLflow show `record` soon, in place of any earlier one of its folder."""
        with self._unsent_lock:
            self._unsent[record.folder] = record

    def show(self, page: Page) -> None:
        """Have MLflow show `page` soon, in place of any earlier one."""
        with self._unsent_lock:
            self._unsent_page = page

    def flush(self) -> None:
        """Send everything now. An outage is only a warning."""
        with tolerate_outage("record the whole run"), self._sending:
            for record in self._list_unsent():
                if record.state == "interrupted":  # First, because `ray job stop` allows only three seconds.
                    sync(self.store, replace(record, history=()))
            self._send(started_before=math.inf)

    @contextmanager
    def open_parent(self, record: RunRecord) -> Iterator[str | None]:
        """Give the id of a run for others to nest under, or None in an outage. Its state says how the block ended."""
        run_id = None
        with tolerate_outage(f"open the run {record.name}"), self._sending:
            run_id = sync(self.store, record)
            views.save_ranking(self.store.client, self.store.client.get_run(run_id))  # `fbcc ui` then need not write.
        state: State = "interrupted"
        reason = None
        try:
            yield run_id
            state = "complete"
        except Exception as error:
            state, reason = "failed", str(error)
            raise
        finally:
            self.update(replace(record, state=state, reason=reason))

    def _keep_sending(self) -> None:
        has_warned = False
        while not self._closing.wait(SECONDS_BETWEEN_SYNCS):
            try:
                with self._sending:
                    self._send(started_before=time.time() - SECONDS_UNSEEN)
            except Exception as error:  # Whatever the store does, training goes on.
                if not has_warned:
                    log.warning("MLflow is not answering. Training goes on, and it will catch up. %s", error)
                has_warned = True

    def _send(self, started_before: float) -> None:
        try:
            self._send_page()  # First, so that the reason of a failure can take its description's place.
        finally:
            self._send_runs(started_before)

    def _send_page(self) -> None:
        if page := self._unsent_page:
            self.store.log_files(page.run_id, page.files)
            self.store.describe(page.run_id, page.description)
            with self._unsent_lock:
                if self._unsent_page is page:
                    self._unsent_page = None

    def _send_runs(self, started_before: float) -> None:
        for record in self._list_unsent():
            if record.state == "running" and record.started > started_before:
                continue
            try:
                sync(self.store, record)
            except Exception:
                with self._unsent_lock:  # To the back, so that one run that MLflow refuses holds up no other.
                    self._unsent[record.folder] = self._unsent.pop(record.folder)
                raise
            with self._unsent_lock:
                if self._unsent[record.folder] is record:
                    del self._unsent[record.folder]

    def _list_unsent(self) -> list[RunRecord]:
        with self._unsent_lock:
            return list(self._unsent.values())
