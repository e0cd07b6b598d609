"""Views of the runs table in MLflow's UI.

An address can filter and sort the table, but cannot choose its columns. It can name a view that is kept in a tag of the
experiment, as the UI's Share button does. MLflow does not document that tag.
"""

import json

from mlflow import MlflowClient
from mlflow.entities import Run

from fbcc.evaluation.results import USUAL, sign

MEMBERS = {"search": "trial", "study": "variant"}
"""The kind of the child runs that each kind of parent run compares."""
PARENT = "mlflow.parentRunId"


def ranking_around(client: MlflowClient, run: Run) -> dict[str, str]:
    """Return the URL query that ranks the search or study that a run belongs to, or else its MLflow experiment."""
    while parent := run.data.tags.get(PARENT):
        run = client.get_run(parent)
    if key := save_ranking(client, run):
        return {"viewStateShareKey": key}
    return {"searchFilter": members_of(run)} if run.data.tags.get("kind") in MEMBERS else {}


def showing(client: MlflowClient, run: Run) -> dict[str, str]:
    """Return the URL query that shows a run, or the trials or variants of a search's or study's run."""
    if run.data.tags.get("kind") in MEMBERS:
        return ranking_around(client, run)
    return {"searchFilter": f"attributes.run_id = '{run.info.run_id}'"}


def save_ranking(client: MlflowClient, run: Run) -> str | None:
    """Save a view with the best first: of a run's trials or variants, or of all the runs that have its score.

    Returns the view's key, or None if there is no metric to rank by. Writes nothing if the view is there already.
    """
    tags, has_children = run.data.tags, run.data.tags.get("kind") in MEMBERS
    default_metric = next((name for name in USUAL if name in run.data.metrics), None)
    metric = tags.get("metric") if has_children else default_metric
    if not metric:
        return None
    score = f"metrics.`{metric}`"
    if has_children:
        key, condition, settings = run.info.run_id, members_of(run), tags["varied"].split()
    else:
        key, condition, settings = "scores", f"{score} >= -1", ["method.name", "seed"]
    columns = [score]
    if tags.get("kind") == "study":
        columns += [f"metrics.`{metric}_margin`", f"tags.`verdict.{metric}`", "tags.`reference`"]
    columns += [f"params.`{name}`" for name in settings]
    view = {"searchFilter": condition, "orderByKey": score, "orderByAsc": sign(metric) < 0, "selectedColumns": columns}
    tag = f"mlflow.sharedViewState.{key}"
    if client.get_experiment(run.info.experiment_id).tags.get(tag) != json.dumps(view):
        client.set_experiment_tag(run.info.experiment_id, tag, json.dumps(view))
    return key


def members_of(run: Run) -> str:
    """Return the filter for a search's trials or a study's variants."""
    return f"tags.`{PARENT}` = '{run.info.run_id}' and tags.kind = '{MEMBERS[run.data.tags['kind']]}'"
