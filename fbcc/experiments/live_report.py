"""The report of a search or study that has not ended. A thread writes it afresh from the work's folder."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fbcc import storage
from fbcc.reports.document import PAGE_FILE, Document, Table, render_page
from fbcc.runs.workspace import status, status_text

EARLIER_PAGE_FILE = "earlier-report.html"
"""The page of finished work that has begun to grow. It stays until the work has finished again."""
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 4, 60
MAX_SHARE_OF_TIME = 0.03

Details = Callable[[Document], Document]
"""A function that adds what only a search or a study knows to the report."""


class LiveReport:
    def __init__(self, folder: Path, add_details: Details, send: Callable[[Document, bytes], None]):
        """`send` gets each version too, with its page."""
        self.folder, self.add_details, self.send = folder, add_details, send
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)

    def start(self) -> None:
        self._write()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def write_ending(self, reason: str | None) -> None:
        """Leave a page that says that the work stopped early, and why if it failed."""
        self.stop()
        self._write(state="failed" if reason else "stopped", reason=reason)

    def _keep_writing(self) -> None:
        pause = 0.0
        while not self._stopping.wait(min(max(pause, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS)):
            began = time.thread_time()
            self._write()
            pause = (time.thread_time() - began) / MAX_SHARE_OF_TIME

    def _write(self, **ending: str | None) -> None:
        with suppress(Exception):  # Whatever the storage does, the work matters more than its page.
            work = status.read_status(self.folder) | ending
            document = self.add_details(_build_document(work))
            earlier = {EARLIER_PAGE_FILE: b""} if (self.folder / EARLIER_PAGE_FILE).exists() else {}
            page = render_page(document, earlier, is_live=not ending)
            storage.write(self.folder / PAGE_FILE, page)
            self.send(document, page)


def keep_earlier_page(folder: Path) -> None:
    if (folder / PAGE_FILE).exists():
        storage.write(folder / EARLIER_PAGE_FILE, (folder / PAGE_FILE).read_bytes())


def _build_document(work: status.Status) -> Document:
    failures = [[run["name"], run["reason"], run["traceback"] or "-"] for run in work["failures"]]
    running = [[run["name"], str(run["task"] or 0), f"{run['share']:.0%}"] for run in work["running"]]
    tables = [
        Table("Failures", [["run", "cause", "traceback"], *failures]),
        Table("Running now", [["run", "latest task", "done"], *running]),
    ]
    filled = [table for table in tables if len(table.rows) > 1]
    notes = ["Only runs that have learned every task are ranked. There is no verdict until the work ends."]
    about = {"How it is made": {"Command": work["command"], "Data": work["data"]}}
    return Document(work["name"], work["command"], status_text.describe_progress(work), filled, notes, [], about)
