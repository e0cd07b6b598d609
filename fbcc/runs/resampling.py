"""A finished run's metrics without each fold of its images, from which an interval covers the sample of images."""

from collections.abc import Sequence

import numpy as np

from fbcc.config import plugins
from fbcc.evaluation import predictions
from fbcc.evaluation.folds import FOLDS
from fbcc.evaluation.metrics import ari, nmi
from fbcc.evaluation.scorer import ScoreRow
from fbcc.evaluation.statistics import Score
from fbcc.evaluation.transfer import backward_transfer, forgetting
from fbcc.training.events import Event, TaskDone

OF_MATRIX = {"forgetting": forgetting, "backward_transfer": backward_transfer}


def resample(history: Sequence[Event], metric: str, value: float) -> Score:
    """Return the `value` of a metric with its values without each fold, if the run's history can give those."""
    protocol, _, measure = metric.rpartition("/")
    by_task = [event.evaluation["rows"] for event in history if isinstance(event, TaskDone)]
    if not by_task or any("without_folds" not in rows.get(protocol, ()) for rows in by_task):
        return Score(value)
    rows = [rows[protocol] for rows in by_task]
    without_folds = _compute_without_folds(rows, measure)
    if without_folds is None or not np.isfinite(without_folds).all():
        return Score(value)
    return Score(value, without_folds, rows[-1]["images"])


def _compute_without_folds(rows: Sequence[ScoreRow], measure: str) -> np.ndarray | None:
    matrix = [predictions.decode(row["without_folds"], "<f4").reshape(-1, FOLDS).astype(float) for row in rows]
    of_predictions = {"nmi": nmi, "ari": ari} | plugins.get_definitions("metric")
    if measure in of_predictions:
        function, text = of_predictions[measure], rows[-1]["predictions"]
        with plugins.blame_user_code(f"the metric {measure} failed"):
            return np.array([predictions.apply_metric(function, text, fold) for fold in range(FOLDS)])
    if measure in OF_MATRIX:
        return np.array([OF_MATRIX[measure]([row[:, fold].tolist() for row in matrix]) for fold in range(FOLDS)])
    if measure in ("acc", "score"):
        return matrix[-1].mean(axis=0)
    return {f"task_{task}": scores for task, scores in enumerate(matrix[-1], 1)}.get(measure)
