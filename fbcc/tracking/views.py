"""Views of the runs table in MLflow's UI.

An address can filter and sort the table, but cannot choose its columns. It can name a view that is kept in a tag of the
experiment, as the UI's Share button does. MLflow does not document that tag.
"""

import json

from mlflow import MlflowClient
from mlflow.entities import Run

from fbcc.training.results import sign

MEMBERS = {"search": "trial", "study": "variant"}
"""For each kind of run that has others to compare, the kind of those others."""


def showing(client: MlflowClient, run: Run) -> dict[str, str]:
    """The query of an address that shows a run, or the trials or variants of a search's or study's run."""
    if save_comparison(client, run):
        return {"viewStateShareKey": run.info.run_id}
    return {"searchFilter": _filter(run)}


def save_comparison(client: MlflowClient, run: Run) -> bool:
    """Keep a view of a run's trials or variants: best first, with the varied settings as columns.

    Returns False if the run names no metric to rank them by. Writes nothing if the view is there already.
    """
    tags = run.data.tags
    if tags.get("kind") not in MEMBERS or "metric" not in tags:
        return False
    score = f"metrics.`{tags['metric']}`"
    settings = [f"params.`{key}`" for key in tags["varied"].split()]
    view = json.dumps(
        {
            "searchFilter": _filter(run),
            "orderByKey": score,
            "orderByAsc": sign(tags["metric"]) < 0,
            "selectedColumns": [score, *settings],
        }
    )
    key = f"mlflow.sharedViewState.{run.info.run_id}"
    if client.get_experiment(run.info.experiment_id).tags.get(key) != view:
        client.set_experiment_tag(run.info.experiment_id, key, view)
    return True


def _filter(run: Run) -> str:
    kind = run.data.tags.get("kind")
    if kind in MEMBERS:
        return f"tags.`mlflow.parentRunId` = '{run.info.run_id}' and tags.kind = '{MEMBERS[kind]}'"
    return f"attributes.run_id = '{run.info.run_id}'"
