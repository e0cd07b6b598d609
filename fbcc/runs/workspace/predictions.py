"""Each scored image's final cluster, for a run or for all runs of a search or study, as one table."""

import logging

import pandas as pd

from fbcc.basics.wording import format_count
from fbcc.runs import predictions_file
from fbcc.runs.workspace import walk
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


def tabulate_predictions(workspace: Workspace, name: str) -> pd.DataFrame:
    finished = [run for folder in walk.list_work(workspace, name) for run in walk.list_runs(folder) if run.is_finished]
    stored = [run for run in finished if (run.folder / predictions_file.FILE).exists()]
    if lacking := len(finished) - len(stored):
        log.warning("%s kept no predictions, because they are older than release 0.4", format_count(lacking, "run"))
    columns = ["run", *predictions_file.COLUMNS]
    if not stored:
        return pd.DataFrame(columns=columns)
    tables = [pd.DataFrame({"run": run.name, **predictions_file.read(run.folder)}) for run in stored]
    table = pd.concat(tables, ignore_index=True)
    if all(label and label.isdecimal() and str(int(label)) == label for label in table["label"].unique()):
        table["label"] = table["label"].map(int)
    return table
