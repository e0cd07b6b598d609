"""What MLflow needs to build an environment for a model.

A package index would offer someone else's code as `fbcc`, so this code goes along as a wheel. Loading the model never
runs it: it is installed only when someone asks MLflow for a new environment.
"""

import platform
import zipfile
from importlib import metadata
from pathlib import Path

from fbcc.basics.version import __version__
from fbcc.config.reading import to_yaml

NEEDED = ["filelock", "jinja2", "joblib", "mlflow", "numpy", "pandas", "pillow", "pydantic", "pyyaml", "safetensors"]
NEEDED += ["scikit-learn", "scipy", "timm", "torch", "torchvision"]
NEEDED += ["imagecodecs", "pi-heif", "tifffile"]
"""To predict."""


def write(target: Path) -> dict[str, str]:
    """Returns the names of its files, as `add_to_model` takes them."""
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in NEEDED]
    (target / "requirements.txt").write_text("\n".join([*pins, _wheel(target), ""]))
    python, packages = platform.python_version(), ["-r requirements.txt"]
    (target / "python_env.yaml").write_text(
        to_yaml({"python": python, "build_dependencies": ["pip"], "dependencies": packages})
    )
    conda = {
        "name": "fbcc",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": packages}],
    }
    (target / "conda.yaml").write_text(to_yaml(conda))
    return {"conda_env": "conda.yaml", "python_env": "python_env.yaml"}


def _wheel(target: Path) -> str:
    name, info, package = (
        f"wheels/fbcc-{__version__}-py3-none-any.whl",
        f"fbcc-{__version__}.dist-info",
        Path(__file__).parents[1],
    )
    (target / "wheels").mkdir()
    with zipfile.ZipFile(target / name, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for file in sorted(package.rglob("*.py")):
            wheel.write(file, file.relative_to(package.parent))
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: fbcc\nVersion: {__version__}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{each},,\n" for each in [*wheel.namelist(), f"{info}/RECORD"]))
    return name
