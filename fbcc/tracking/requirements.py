"""The pip requirements of a registered model, from which MLflow can build an environment to serve it.

None of them is a bare `fbcc`, which a package index could answer with someone else's code. An installation from git is
named by its URL and commit. A checkout, a wheel file or a Ray job's upload has no address that lasts, so a copy of the
code is stored with the model. Loading the model never runs that copy.
"""

import json
import zipfile
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from fbcc.basics.version import PACKAGE, __version__

WHEEL = f"wheels/fbcc-{__version__}-py3-none-any.whl"
"""The path of the copy of fbcc's code within the MLflow model."""
NEEDED_TO_PREDICT = [
    "filelock",
    "imagecodecs",
    "jinja2",
    "joblib",
    "mlflow",
    "numpy",
    "pandas",
    "pi-heif",
    "pillow",
    "pydantic",
    "pyyaml",
    "safetensors",
    "scikit-learn",
    "scipy",
    "tifffile",
    "timm",
    "torch",
    "torchvision",
]


def pin_requirements() -> list[str]:
    """Return each requirement at the version in use. If `WHEEL` is among them, the caller must `write_wheel`."""
    # An index does not serve local versions, such as torch's `+cu130`.
    libraries = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in NEEDED_TO_PREDICT]
    return [*libraries, _find_git_requirement() or WHEEL]


def write_wheel(model: Path) -> None:
    """Store the running code in an MLflow model. No build tool can, because an installation has no pyproject.toml."""
    info = f"fbcc-{__version__}.dist-info"
    (model / WHEEL).parent.mkdir()
    with zipfile.ZipFile(model / WHEEL, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for file in sorted(PACKAGE.rglob("*.py")):
            wheel.write(file, file.relative_to(PACKAGE.parent))
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: fbcc\nVersion: {__version__}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in [*wheel.namelist(), f"{info}/RECORD"]))


def _find_git_requirement() -> str | None:
    """Return the URL and commit that the running code was installed from, without credentials."""
    # Only beside the package: an installation elsewhere on the path is not the code that is running.
    for distribution in metadata.distributions(name="fbcc", path=[str(PACKAGE.parent)]):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("vcs_info", {}).get("vcs") != "git":
            continue
        url = urlsplit(origin["url"])
        host = url.netloc.rpartition("@")[2]
        account = f"{url.username}@" if url.scheme == "ssh" and url.username else ""  # Over HTTP it can be a token.
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"fbcc @ git+{url.scheme}://{account}{host}{url.path}@{origin['vcs_info']['commit_id']}{folder}"
    return None
