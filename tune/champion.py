"""The selected model in MLflow's registry, under the experiment's name and the alias `champion`."""

import re
import tempfile
from pathlib import Path

from mlflow.exceptions import MlflowException

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.config.schema import nearest
from fbcc.tracking.store import Store

ALIAS = "champion"
BEST = "best.yaml"


def model_name(experiment: str) -> str:
    return re.sub("[/:]", "-", experiment)


def register(store: Store, experiment: str, run_id: str, search_run_id: str) -> None:
    """The newest search in an experiment takes the alias. Earlier champions stay as versions."""
    client, name = store.client, model_name(experiment)
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    same = client.search_model_versions(f"run_id = '{run_id}'")
    source = f"{client.get_run(run_id).info.artifact_uri}/model"
    version = same[0] if same else client.create_model_version(name, source, run_id, tags={"search": search_run_id})
    client.set_registered_model_alias(name, ALIAS, version.version)


def fetch(store: Store, experiment: str, file: str) -> str:
    """The text of a file of the search that chose the champion."""
    try:
        names = [
            model.name for model in store.client.search_registered_models(max_results=1000) if ALIAS in model.aliases
        ]
        if model_name(experiment) not in names:
            known = f"{nearest(experiment, names)} These have one: {', '.join(names)}" if names else ""
            raise BadInput(f"{experiment!r} has no champion: no search has finished in it.{known}")
        version = store.client.get_model_version_by_alias(model_name(experiment), ALIAS)
        with tempfile.TemporaryDirectory() as scratch:
            path = store.client.download_artifacts(version.tags["search"], file, scratch)
            return Path(path).read_text(encoding="utf-8")
    except MlflowException as error:
        raise RunFailed(f"cannot read the champion from MLflow: {error}") from error
