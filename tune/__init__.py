"""`fbcc tune`: search with Ray Tune and Optuna, rerun the best on fresh seeds, select, and register."""

import os

os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")  # MLflow is the record.
os.environ.setdefault("TUNE_DISABLE_STRICT_METRIC_CHECKING", "1")  # A failed trial has no value to report.
os.environ.setdefault("TUNE_DISABLE_SIGINT_HANDLER", "1")  # Tune's own makes an interrupted search look finished.
