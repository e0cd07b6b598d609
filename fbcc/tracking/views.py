"""Views of the runs table in MLflow's UI.

An address can filter and sort the table, but cannot choose its columns. It can name a view that is kept in a tag of the
experiment, as the UI's Share button does. MLflow does not document that tag.
"""

import json

from mlflow import MlflowClient
from mlflow.entities import Run

from fbcc.evaluation.results import DEFAULT_METRICS, metric_sign

CHILD_KINDS = {"search": "trial", "study": "variant"}
"""The kind of the child runs that each kind of parent run compares."""
PARENT_TAG = "mlflow.parentRunId"


def make_ranking_query(client: MlflowClient, run: Run) -> dict[str, str]:
    """Return the URL query that ranks the search or study that a run belongs to, or else its MLflow experiment."""
    while parent := run.data.tags.get(PARENT_TAG):
        run = client.get_run(parent)
    if key := save_ranking(client, run):
        return {"viewStateShareKey": key}
    return {"searchFilter": make_children_filter(run)} if run.data.tags.get("kind") in CHILD_KINDS else {}


def make_run_query(client: MlflowClient, run: Run) -> dict[str, str]:
    """Return the URL query that shows a run, or the trials or variants of a search's or study's run."""
    if run.data.tags.get("kind") in CHILD_KINDS:
        return make_ranking_query(client, run)
    return {"searchFilter": f"attributes.run_id = '{run.info.run_id}'"}


def save_ranking(client: MlflowClient, run: Run) -> str | None:
    """Save a view with the best first: of a run's trials or variants, or of all the runs that have its score.

    Returns the view's key, or None if there is no metric to rank by. Writes nothing if the view is there already.
    """
    tags, has_children = run.data.tags, run.data.tags.get("kind") in CHILD_KINDS
    default_metric = next((name for name in DEFAULT_METRICS if name in run.data.metrics), None)
    metric = tags.get("metric") if has_children else default_metric
    if not metric:
        return None
    score = f"metrics.`{metric}`"
    if has_children:
        key, condition, settings = run.info.run_id, make_children_filter(run), tags["varied"].split()
    else:
        key, condition, settings = "scores", f"{score} >= -1", ["method.name", "seed"]
    if tags.get("kind") != "study":  # Until a run ends, its score is that of its first tasks, which is higher.
        condition += " and tags.state = 'complete'"
    columns = [score]
    if tags.get("kind") == "study":
        columns += [f"tags.`verdict.{metric}`", f"metrics.`{metric}_margin`", "tags.`reference`"]
    columns += [f"params.`{name}`" for name in settings]
    view = {
        "searchFilter": condition,
        "orderByKey": score,
        "orderByAsc": metric_sign(metric) < 0,
        "selectedColumns": columns,
        "columnOrder": columns,  # By itself the UI puts tags last, where no laptop shows the verdict.
    }
    tag = name_view_tag(key)
    if client.get_experiment(run.info.experiment_id).tags.get(tag) != json.dumps(view):
        client.set_experiment_tag(run.info.experiment_id, tag, json.dumps(view))
    return key


def name_view_tag(key: str) -> str:
    return f"mlflow.sharedViewState.{key}"


def make_children_filter(run: Run) -> str:
    """Return the filter for a search's trials or a study's variants."""
    return f"tags.`{PARENT_TAG}` = '{run.info.run_id}' and tags.kind = '{CHILD_KINDS[run.data.tags['kind']]}'"
