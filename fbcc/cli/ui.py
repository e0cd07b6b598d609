"""`fbcc ui`."""

from contextlib import suppress

import typer

from fbcc.basics.errors import RunFailed
from fbcc.cli.console import Output
from fbcc.storage.workspace import Workspace
from fbcc.tracking import ui
from fbcc.tracking.store import Store


def run(name: str | None, port: int, workspace_folder: str, output: Output) -> None:
    """Serve MLflow's UI until Ctrl-C. Runs can be edited there, so the store is opened as for writing."""
    store = Store.for_workspace(Workspace.locate(workspace_folder))
    if store.is_server:
        link = ui.make_runs_link(store, store.uri, name)
        output.print_result({"url": link}, f"MLFLOW_TRACKING_URI already serves the UI: {link}")
        return
    store.require_present()
    link = ui.make_runs_link(store, f"http://{ui.HOST}:{port}", name)
    with suppress(KeyboardInterrupt), ui.serve(store, port) as server:
        output.print_result({"url": link}, f"Open {link}\nCtrl-C stops the server.")
        if output.file.isatty():
            typer.launch(link)
        raise RunFailed(f"the MLflow server stopped with status {server.wait()}")
