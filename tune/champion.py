"""A search's winner: its model in MLflow's registry, under the alias `champion`."""

from pathlib import Path

from mlflow.exceptions import MlflowException

from fbcc import storage
from fbcc.basics.errors import BadInput, RunFailed
from fbcc.config.keys import did_you_mean
from fbcc.experiments.glossary import describe_data
from fbcc.model import folder as model_folder
from fbcc.reports.document import escape_markdown
from fbcc.runs.run import Result
from fbcc.tracking import descriptions, registry
from fbcc.tracking.registry import ALIAS, to_model_name
from fbcc.tracking.store import Store, search_all

from .selection import Selection
from .spec import Search


def register(store: Store, search: Search, selection: Selection, search_run_id: str) -> str:
    """Register the winner, and return a link to its page. It takes the alias, and earlier winners stay as versions."""
    name, rerun = to_model_name(search.model_name), selection.model
    link = descriptions.link_to_run(store.client.get_run(search_run_id))
    winner = search.config(selection.winner.trial.chosen).flat()
    settings = descriptions.to_code_block([f"{key}={winner[key]}" for key in search.space.by_setting if key in winner])
    about = (
        f"The winner of the search [{escape_markdown(search.name)}]({link}), "
        f"on {escape_markdown(describe_data(search.base))}.\n\n"
        f"{escape_markdown(selection.sentence)}\n\nIts searched settings:\n\n{settings}"
    )
    model = model_folder.load(storage.to_path(rerun["model"]))
    version = registry.register(store, name, model, rerun["run_id"], about, {"search": search_run_id})
    return descriptions.link_to_version(name, version)


def load_summary(store: Store, experiment: str) -> Result:
    """Load the result of the search that chose the champion."""
    try:
        names = [model.name for model in search_all(store.client.search_registered_models) if ALIAS in model.aliases]
        if to_model_name(experiment) not in names:
            hint = f"{did_you_mean(experiment, names)} These have one: {', '.join(names)}" if names else ""
            raise BadInput(f"{experiment!r} has no champion: no search has finished in it.{hint}")
        version = store.client.get_model_version_by_alias(to_model_name(experiment), ALIAS)
        if "search" not in version.tags:
            raise BadInput(f"the champion of {experiment!r} was registered by hand. Give a search's own name instead")
        with storage.temporary_folder() as scratch:
            path = store.client.download_artifacts(version.tags["search"], "result.json", str(scratch))
            return storage.read_record(Path(path), advice="It is MLflow's copy: repeat the search under its name")
    except MlflowException as error:
        raise RunFailed(f"cannot read the champion from MLflow: {error}") from error
