"""MLflow's server, with ui.js added to its page. pyproject.toml registers it as an `mlflow.app`."""

from pathlib import Path
from typing import Any

from starlette.responses import HTMLResponse
from starlette.routing import Route

SCRIPT = Path(__file__).with_name("ui.js")


def create() -> Any:
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app

    page = Path(str(flask_app.static_folder), "index.html").read_text()
    page = page.replace("</title>", f"</title><script>{SCRIPT.read_text()}</script>")
    app.router.routes.insert(0, Route("/", lambda request: HTMLResponse(page)))
    return app
