"""The description on a registered model's page in MLflow, in Markdown."""

import os
import shlex
import textwrap
from urllib.parse import quote

from mlflow.entities import Run

from fbcc.basics.addresses import Address
from fbcc.config import plugins
from fbcc.model.model import Model
from fbcc.tracking import served


def describe_version(about: str, model: Model, tracking: Address, name: str, version: str) -> str:
    """Return `about`, followed by lines to paste that give a prediction. Indented code shows users' text as it is."""
    uri = f"models:/{name}/{version}"
    variables = {"MLFLOW_TRACKING_URI": str(tracking)}
    needed = [plugin for plugin in model.settings.plugin_names() if not plugin.startswith("loss ")]
    if needed:
        sources = dict.fromkeys(plugin.source for plugin in plugins.find(needed, name))
        variables["FBCC_PLUGINS"] = os.pathsep.join(sources)
    python = [
        "import os",
        "import mlflow",
        *(f"os.environ[{variable!r}] = {value!r}" for variable, value in variables.items()),
        f"model = mlflow.pyfunc.load_model({uri!r})",
        "print(model.predict(model.input_example))",
    ]
    settings = " ".join(f"{variable}={shlex.quote(value)}" for variable, value in variables.items())
    server = f"{settings} mlflow models serve -m {shlex.quote(uri)} --env-manager local"
    return (
        f"{about}\n\n"
        f"To predict in Python, where fbcc is installed:\n\n{to_code_block(python)}\n\n"
        f"To serve it:\n\n{to_code_block([server])}\n\n"
        f"Input: {served.describe_inputs(model)}\n\n"
        f"Output: {served.OUTPUTS}"
    )


def link_to_version(name: str, version: str) -> str:
    """Return a link to a model version that works from any other page of the UI."""
    return f"#/models/{quote(name, safe='')}/versions/{version}"


def link_to_run(run: Run) -> str:
    return f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}"


def to_code_block(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
