"""The environment variables that fbcc sets for Ray. Most are undocumented, so check them when Ray's version changes."""

import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
"""The variable that, at 0 and on any system, makes a Ray that this process starts listen only on 127.0.0.1."""
UV_SWITCH = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
"""The variable that, at 0, stops Ray under `uv run` from uploading the working directory and building environments."""

PRIVATE = {
    CLUSTER_SWITCH: "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
"""The variables that keep an embedded cluster's traffic on this machine, whatever the user has set."""
EMBEDDED_DEFAULTS = {
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # One for the whole process, because Ray keeps the first that it reads.
    "RAY_worker_niceness": "0",  # At Ray's 15, any other busy program starves the workers.
    # Workers that Ray starts ahead of time lack our runtime environment, so it would never use them.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
TRAIN_DEFAULTS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # It is one more process, and fbcc does not use it.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow is the record.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune is never restored, and each snapshot holds every trial.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # The executor decides how many runs to ask for.
}
MAX_TMPDIR_LENGTH = 35  # Ray puts its sockets some 70 characters below it, and a socket's path may have 107.


def set_before_import() -> None:
    """Set the switches that Ray reads when it is imported. Once it has been, they would only reach child processes."""
    if sys.modules.get("ray"):
        return
    os.environ.setdefault(UV_SWITCH, "0")
    if os.environ.get("RAY_ADDRESS", "") in ("", "local"):  # A process that joins a cluster needs its real address.
        os.environ[CLUSTER_SWITCH] = "0"


def set_for_train() -> AbstractContextManager[None]:
    """Set the variables for Ray Train, on any cluster, within a block."""
    return _set_environment({}, TRAIN_DEFAULTS)


def set_for_embedded(*, in_cloud: bool) -> AbstractContextManager[None]:
    """Set the variables for an embedded cluster. Work `in_cloud` may ask EC2's metadata service for credentials."""
    fixed, defaults = dict(PRIVATE), dict(EMBEDDED_DEFAULTS)
    if not in_cloud:
        fixed["AWS_EC2_METADATA_DISABLED"] = "true"
    if len(os.fsencode(tempfile.gettempdir())) > MAX_TMPDIR_LENGTH:
        defaults["RAY_TMPDIR"] = "/tmp"
    return _set_environment(fixed, defaults)


def prevent_cloud_probe(home: Path) -> AbstractContextManager[None]:
    """Make the empty folder `home` the home folder of a head that starts in this block.

    A head asks the clouds' metadata addresses where it is, unless its home holds the cluster launcher's file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return _set_environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}, {})


@contextmanager
def _set_environment(fixed: Mapping[str, str], defaults: Mapping[str, str]) -> Iterator[None]:
    """Set variables only for as long as the block lasts, because the caller may be a notebook."""
    changes = {name: value for name, value in defaults.items() if name not in os.environ} | dict(fixed)
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)
