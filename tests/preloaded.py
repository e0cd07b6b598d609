"""What the fork server imports and computes once, so that no fork has to.

Ray is left out. It reads some variables when it is imported, and fbcc must get its chance to set them first.
"""

import gc
import importlib
import os
import pkgutil
import sys
from contextlib import suppress

import fbcc
from fbcc.basics import version

MODULES = (
    "pytest",
    "tests.planted",
    "tests.support",
    "torch._dynamo",
    "timm",
    "sklearn.cluster",
    "sklearn.datasets",
    "sklearn.metrics",
    "matplotlib.figure",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_svg",
    "optuna",
    "mlflow.pyfunc",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
)
# Importing the first would run a command, and the second leads out of the package.
SKIPPED = ("fbcc.__main__", "fbcc.roots")


def _import_package(package):
    for _, name, is_package in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if name not in SKIPPED:
            with suppress(ImportError):
                module = importlib.import_module(name)
                if is_package:
                    _import_package(module)


_given = set(os.environ)
sys.modules["ray"] = None
_import_package(fbcc)
for _module in MODULES:
    with suppress(ImportError):
        importlib.import_module(_module)
del sys.modules["ray"]

# Each of these remembers its result.
version.code_version()
version.learning_digest()
sys.modules["fbcc.runs.archive"].list_versions()
sys.modules["sklearn.datasets"].load_digits()

VARIABLES = {name: value for name, value in os.environ.items() if name not in _given}
"""The defaults that these imports put into the environment."""

gc.freeze()  # Otherwise each fork's collector would visit, and so copy, every page.
