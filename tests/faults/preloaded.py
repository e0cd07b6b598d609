"""What the forks share."""

import importlib

for name in (
    "fbcc.cli.learn",
    "fbcc.cli.predict",
    "fbcc.runs.single",
    "fbcc.tracking.tracker",
    "fbcc.workspace.cleaning",
):
    importlib.import_module(name)
for name in (
    "sklearn.cluster",
    "sklearn.metrics",
    "torch._dynamo",
    "mlflow.store.tracking.sqlalchemy_store",
    "networkx",
):
    importlib.import_module(name)
