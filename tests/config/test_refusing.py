import os
import subprocess
import sys

from tests.forks import ROOT

PROGRAM = """
import sys
from fbcc.cli import app

for command in sys.argv[1:]:
    try:
        app(command.split())
    except SystemExit as exit:
        print("status", exit.code, "imported", sorted({"ray", "mlflow"} & sys.modules.keys()), file=sys.stderr)
"""


def test_a_wrong_setting_is_refused_before_images_are_read_and_before_ray_or_mlflow_is_imported(tmp_path):
    """A command that read the images first would complain of them."""
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/broken.png").write_text("no picture")
    commands = [
        f"{verb} data.name=folder data.path=photos" for verb in ("train digits", "tune digits", "ablate components")
    ]
    commands.append("learn model photos")
    lines = [f"{command} {word}" for command in commands for word in ("train.epochs=many", "train.epoks=1")]
    errors = subprocess.run(
        [sys.executable, "-c", PROGRAM, *lines],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    ).stderr
    assert errors.count("status 2 imported []") == len(lines), errors
    assert errors.count("train.epochs=many: Input should be") == len(commands)
    assert errors.count("Did you mean train.epochs?") == len(commands)
