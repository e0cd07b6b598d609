"""The files of a finished run in MLflow: its config, score table, heat maps and servable model."""

import json
from pathlib import Path
from typing import Any

from fbcc.config.reading import to_yaml
from fbcc.config.schema import Section
from fbcc.evaluation.plots import heat_map
from fbcc.tracking import served

TABLES = json.dumps([{"path": "scores.json", "type": "table"}])
"""The tag that makes MLflow show a file as a table. `log_table` sets it too, but appends on every resume."""


def write_all(folder: Path, config: Section, scores: dict[str, Any], model: Path) -> None:
    (folder / "config.yaml").write_text(to_yaml(config.model_dump(mode="json")), encoding="utf-8")
    rows = [
        [protocol, len(row), task, value]
        for protocol, score in scores.items()
        for row in [*score["matrix"][:-1], score["by_task"]]
        for task, value in enumerate(row, 1)
    ]
    table = {"columns": ["protocol", "after_task", "task", "score"], "data": rows}
    (folder / "scores.json").write_text(json.dumps(table))
    (folder / "matrices").mkdir()
    for protocol, score in scores.items():
        (folder / "matrices" / f"{protocol.replace('/', '-')}.png").write_bytes(heat_map(protocol, score["matrix"]))
    served.package(model, folder / "model")
