import json

from tests.commands import free_port


def test_each_failure_comes_with_its_fix_and_stops_no_other_check(cli, tmp_path):
    cli.env["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{free_port()}"
    words = ["data.name=folder", f"data.path={tmp_path}/absent", "scale.workers=0", "scale.gpu=false", "--json"]
    checks = {check["name"]: check for check in json.loads(cli.run("doctor", *words, status=1).stdout)["checks"]}
    assert {name: check["ok"] for name, check in checks.items()} == {
        "storage": True,
        "mlflow": False,
        "data": False,
        "device cpu": True,
    }
    assert "absent does not exist" in checks["data"]["detail"] and "MLFLOW_TRACKING_URI" in checks["mlflow"]["fix"]
    assert not cli.workspace.exists()
