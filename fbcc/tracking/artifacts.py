"""The files of a finished run in MLflow: its config, score table, heat maps and servable model."""

import json
from typing import Any

import pandas as pd
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_ARTIFACTS

from fbcc import storage
from fbcc.basics import seeds
from fbcc.evaluation.plots import draw_heat_map
from fbcc.model import folder as model_folder
from fbcc.tracking import served
from fbcc.tracking.record import RunRecord
from fbcc.tracking.store import Store

SCORE_TABLE = "scores.json"


def log_run_files(store: Store, run_id: str, record: RunRecord, scores: dict[str, Any]) -> None:
    """Store them all. Doing it again adds nothing."""
    with storage.temporary_folder() as scratch:
        (scratch / "config.yaml").write_bytes((record.folder / "config.yaml").read_bytes())
        (scratch / "matrices").mkdir()
        for protocol, score in scores.items():
            picture = scratch / "matrices" / f"{protocol.replace('/', '-')}.png"
            picture.write_bytes(draw_heat_map(protocol, score["matrix"]))
        if record.with_model and model_folder.is_whole(record.folder / "model"):
            with seeds.seeded("export"):  # Another thread may be training, and must not lose its random stream.
                served.package(model_folder.load(record.folder / "model"), scratch / "model")
        _tabulate_scores(scores).to_json(scratch / SCORE_TABLE, orient="split", index=False)
        store.client.log_artifacts(run_id, str(scratch))
    # This is what `log_table` stores. It would append to an earlier try's table, and takes four more calls.
    store.client.set_tag(run_id, MLFLOW_LOGGED_ARTIFACTS, json.dumps([{"path": SCORE_TABLE, "type": "table"}]))


def _tabulate_scores(scores: dict[str, Any]) -> pd.DataFrame:
    rows = [
        [protocol, len(row), task, value]
        for protocol, score in scores.items()
        for row in [*score["matrix"][:-1], score["by_task"]]
        for task, value in enumerate(row, 1)
    ]
    return pd.DataFrame(rows, columns=["protocol", "after_task", "task", "score"])
