"""No secret is shown, stored or uploaded."""

import http.server
import json
import subprocess
import threading
from urllib.parse import quote

import pytest

from fbcc import BadInput
from fbcc.basics.addresses import Address
from fbcc.storage import to_path
from tests.commands import free_port
from tests.support import TINY

PASSWORD = "made@up/sec#ret word"


@pytest.mark.parametrize(
    ("whole", "shown"),
    [
        ("https://me:hunter2@host:5000/mlflow", "https://host:5000/mlflow"),
        ("https://hunter2@host", "https://host"),
        (f"postgresql+psycopg://me:{quote(PASSWORD, safe='')}@host/db", "postgresql+psycopg://host/db"),
        (f"postgresql://me:{PASSWORD}@host/db", "postgresql://host/db"),
        ("postgresql://host/db?sslmode=require&password=hunter2", "postgresql://host/db?sslmode=require&password=***"),
        ("ray://host:10001?token=hunter2", "ray://host:10001?token=***"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_an_address_shows_no_secret_in_any_spelling(whole, shown):
    address = Address(whole)
    assert f"{address}" == repr(address) == shown
    message = address.hide_in(f"cannot reach {whole}, or {quote(whole, safe='')}")
    assert not any(piece in message for piece in ("hunter2", "made", "word@", "word%40"))


def test_keys_in_an_s3_address_are_refused_unseen():
    with pytest.raises(BadInput, match="AWS_SECRET_ACCESS_KEY") as refusal:
        to_path("s3://id:hunter2/more@bucket/runs")
    assert "hunter2" not in str(refusal.value)


class Echo(http.server.BaseHTTPRequestHandler):
    """A server that refuses everything, and repeats the password."""

    def do_GET(self):
        self.send_error(403, "hunter2 is wrong")

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize("server", ["refusing", "absent"])
def test_a_tracking_password_is_in_no_output_and_no_file(cli, server):
    with http.server.HTTPServer(("127.0.0.1", 0), Echo) as refusing:
        threading.Thread(target=refusing.serve_forever, daemon=True).start()
        port = refusing.server_port if server == "refusing" else free_port()
        cli.env["MLFLOW_TRACKING_URI"] = f"http://me:hunter2@127.0.0.1:{port}"
        trained = cli.run("train", "digits", *TINY, "method.name=pixels", "scale.workers=0", "name=r", "--json")
        model = cli.workspace / "runs/r/model"
        commands = [("ui",), ("best", "nothing"), ("model", "register", model)]
        outputs = [trained, *(cli.run(*words, status=None) for words in commands)]
        refusing.shutdown()
    assert "MLflow" in " ".join(json.loads(trained.stdout)["warnings"])
    assert all(output.stderr and "hunter2" not in output.stdout + output.stderr for output in outputs)
    assert not [file for file in cli.workspace.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


@pytest.mark.slow
def test_a_module_that_git_ignores_stays_on_this_machine(cli, tmp_path):
    (project := tmp_path / "project").mkdir()
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    (project / ".gitignore").write_text("keys.py\n")
    (project / "keys.py").write_text("KEY = 'hunter2'")
    (project / "plug.py").write_text("import fbcc, keys\nfbcc.metric('half')(lambda truth, found: 0.5)")
    words = ["train", "digits", *TINY, "method.name=pixels", "scale.workers=0", "plugins=[plug.py]", "name=r"]
    console = cli.run(*words, cwd=project).stderr
    assert console.index("MLflow: plug.py") < console.index("not uploaded: keys.py") < console.index("task 1/")
    uploaded = {file.name for file in (cli.workspace / "artifacts").rglob("inputs/*")}
    assert "plug.py" in uploaded and "keys.py" not in uploaded
    assert (cli.workspace / "runs/r/inputs/keys.py").exists()
