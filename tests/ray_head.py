"""One small Ray on loopback, for the tests that only need a Ray to be there."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.forks import LOOPBACK, ROOT, SERVERS_ENVIRONMENT

# It runs until its standard input closes, so it also ends if the tests are killed.
PROGRAM = """
import sys, ray
context = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=2**28)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@contextmanager
def running():
    """Gives the variables with which a process joins it."""
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Or it would ask the cloud metadata addresses.
        environment = SERVERS_ENVIRONMENT | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PYTHONPATH": str(ROOT),
            "GLOO_SOCKET_IFNAME": LOOPBACK,
            "RES_OPTIONS": "attempts:0",  # torch's rendezvous looks its peers up in DNS. This sends no query.
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=home, env=environment, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:"), f"Ray did not start on loopback: {address!r}"
            yield {"RAY_ADDRESS": address}
