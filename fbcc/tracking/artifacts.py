"""The files of a finished run in MLflow: its config, score table, heat maps and servable model."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow import MlflowClient

from fbcc import storage
from fbcc.config.reading import to_yaml
from fbcc.config.schema import Section
from fbcc.evaluation.plots import heat_map
from fbcc.tracking import served

SCORE_TABLE = "scores.json"


def log(client: MlflowClient, run_id: str, config: Section, scores: dict[str, Any], model: Path | None) -> None:
    """Store them all. Doing it again adds nothing."""
    with storage.scratch() as scratch:
        (scratch / "config.yaml").write_text(to_yaml(config.model_dump(mode="json")), encoding="utf-8")
        (scratch / "matrices").mkdir()
        for protocol, score in scores.items():
            picture = scratch / "matrices" / f"{protocol.replace('/', '-')}.png"
            picture.write_bytes(heat_map(protocol, score["matrix"]))
        if model:
            served.package(model, scratch / "model")
        client.log_artifacts(run_id, str(scratch))
    if SCORE_TABLE not in {file.path for file in client.list_artifacts(run_id)}:  # `log_table` appends.
        client.log_table(run_id, _score_table(scores), SCORE_TABLE)


def _score_table(scores: dict[str, Any]) -> pd.DataFrame:
    rows = [
        [protocol, len(row), task, value]
        for protocol, score in scores.items()
        for row in [*score["matrix"][:-1], score["by_task"]]
        for task, value in enumerate(row, 1)
    ]
    return pd.DataFrame(rows, columns=["protocol", "after_task", "task", "score"])
