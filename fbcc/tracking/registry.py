"""MLflow's registry of models."""

import re
from collections.abc import Mapping

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from fbcc import storage
from fbcc.basics.errors import BadInput, RunFailed
from fbcc.basics.wording import format_count
from fbcc.model.model import Model
from fbcc.storage.workspace import Workspace
from fbcc.tracking import descriptions, served
from fbcc.tracking.store import Store, create_once, search_all

ALIAS = "champion"


def register(store: Store, name: str, model: Model, run_id: str, about: str, tags: Mapping[str, str]) -> str:
    """Make a model the champion of `name`, as an artifact of that run. Returns its version."""
    client = store.client
    with storage.temporary_folder() as scratch:
        served.package_with_environment(model, scratch)
        client.log_artifacts(run_id, str(scratch), "model")
    create_once(
        lambda: client.create_registered_model(name),
        lambda: next((entry for entry in search_all(client.search_registered_models) if entry.name == name), None),
    )
    source = f"{client.get_run(run_id).info.artifact_uri}/model"
    version = _find_version(client, name, run_id) or create_once(
        lambda: str(client.create_model_version(name, source, run_id, tags=dict(tags)).version),
        lambda: _find_version(client, name, run_id),
    )
    description = descriptions.describe_version(about, model, store.address, name, version)
    client.update_model_version(name, version, description)
    client.update_registered_model(
        name, f"Gives each image its cluster. The champion is version {version}.\n\n{description}"
    )
    client.set_registered_model_alias(name, ALIAS, version)
    return version


def _find_version(client: MlflowClient, name: str, run_id: str) -> str | None:
    """Return the version that holds this run's model. One run may be registered under several names."""
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    return min((str(version.version) for version in versions if version.name == name), key=int, default=None)


def register_user_model(workspace: Workspace, name: str, model: Model) -> dict[str, str]:
    """Register a model that no search chose, in a run of its own."""
    name = to_model_name(name)
    store = Store.for_workspace(workspace)
    summary = model.summary()
    clusters = len(summary["clusters"])
    if not name.strip():
        raise BadInput("a registered model needs a name")
    workspace.prepare()
    about = (
        f"{format_count(clusters, 'cluster')} from {format_count(summary['tasks'], 'task')}, by `{summary['method']}`."
    )
    tags = {"kind": "register", "method": summary["method"]}
    try:
        run_id = store.create_run(name, name, tags).info.run_id
        store.log_metrics(run_id, {"clusters": clusters, "parameters/total": summary["parameters"]})
        version = register(store, name, model, run_id, about, {})
        store.end_run(run_id, "complete")
    except MlflowException as error:
        raise RunFailed(f"cannot register {name} in MLflow: {error}") from error
    return {"name": name, "version": version, "run_id": run_id, "uri": f"models:/{name}@{ALIAS}"}


def to_model_name(text: str) -> str:
    """Return a name that the registry accepts."""
    return re.sub("[/:]", "-", text)
