"""MLflow's registry of models."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from mlflow.exceptions import MlflowException

from fbcc.tracking import served
from fbcc.tracking.store import Store

ALIAS = "champion"


def register(store: Store, name: str, model: Path, run_id: str, about: str, tags: Mapping[str, str]) -> str:
    """Make a model folder the champion of `name`, as an artifact of that run. Returns its version."""
    client = store.client
    with tempfile.TemporaryDirectory() as scratch:
        served.package(model, Path(scratch), installable=True)
        client.log_artifacts(run_id, scratch, "model")
    try:
        client.create_registered_model(name, description=f"Gives each image its cluster. Input: {served.INPUTS}")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    same = client.search_model_versions(f"run_id = '{run_id}'")
    source = f"{client.get_run(run_id).info.artifact_uri}/model"
    version = (same[0] if same else client.create_model_version(name, source, run_id, tags=dict(tags))).version
    client.update_model_version(name, version, f"{about}\n\nInput: {served.INPUTS}")
    client.set_registered_model_alias(name, ALIAS, version)
    return str(version)
