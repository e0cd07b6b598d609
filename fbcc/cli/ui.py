"""`fbcc ui`."""

from contextlib import suppress

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.cli.console import Output
from fbcc.storage.workspace import Workspace
from fbcc.tracking import ui
from fbcc.tracking.store import Store


def run(experiment: str | None, port: int, place: str, output: Output) -> None:
    store = Store.of(Workspace.at(place))
    if store.is_server:
        link = ui.runs_link(store, store.uri, experiment)
        output.result({"url": link}, f"MLFLOW_TRACKING_URI already serves the UI: {link}")
        return
    if not store.home.is_dir():
        raise BadInput(f"there is no workspace at {store.home}: train something first, or pass --workspace")
    link = ui.runs_link(store, f"http://{ui.HOST}:{port}", experiment)
    with suppress(KeyboardInterrupt), ui.serving(store, port) as server:
        output.result({"url": link}, f"Open {link}\nCtrl-C stops the server.")
        raise RunFailed(f"the MLflow server stopped with status {server.wait()}")
