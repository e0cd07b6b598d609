"""MLflow's server, with one script added to its page. pyproject.toml registers it as an `mlflow.app`."""

from pathlib import Path
from typing import Any

from starlette.responses import HTMLResponse
from starlette.routing import Route

# The UI copies a shared view's filter into the address, and ignores the view whenever the address has one. So after
# Back or a reload its columns would be gone. This takes the filter out again, before the UI reads the address.
VIEW_SCRIPT = """<script>
function keepTheView() {
  const [page, query] = location.hash.split("?");
  const key = new URLSearchParams(query).get("viewStateShareKey");
  const kept = new URLSearchParams({ workflowType: "machine_learning", viewStateShareKey: key });
  if (key) history.replaceState(history.state, "", `${page}?${kept}`);
}
keepTheView();
addEventListener("popstate", keepTheView);
</script>"""


def create() -> Any:
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app

    page = Path(str(flask_app.static_folder), "index.html").read_text().replace("</title>", f"</title>{VIEW_SCRIPT}")
    app.router.routes.insert(0, Route("/", lambda request: HTMLResponse(page)))
    return app
