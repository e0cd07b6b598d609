"""An embedded Ray whose start times out, as it does on a busy machine."""

import subprocess

import pytest

from fbcc.basics.errors import RunFailed
from fbcc.runtime import cluster

TIMEOUT = "The current node timed out during startup.\nMore advice."


@pytest.fixture
def half_started(monkeypatch):
    """Makes Ray's first so many starts leave a process and time out. Returns a function that gives those processes."""
    processes = []

    def fail(times):
        def start(*arguments, **options):
            if len(processes) < times:
                processes.append(subprocess.Popen(["sleep", "600"]))
                raise Exception(TIMEOUT)

        monkeypatch.setattr("ray.is_initialized", lambda: False)
        monkeypatch.setattr("ray.init", start)
        return processes

    yield fail
    for process in processes:
        process.kill()


def test_it_is_tried_again_and_only_its_own_processes_are_ended(half_started):
    processes = half_started(2)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as users, cluster.connect(in_cloud=False):
        assert [process.wait(10) for process in processes] == [-9, -9]
        assert users.poll() is None


def test_the_last_failure_is_one_line_with_a_way_out(half_started):
    half_started(3)
    with pytest.raises(RunFailed) as failure, cluster.connect(in_cloud=False):
        pass
    (line,) = str(failure.value).splitlines()
    assert "scale.workers=0" in line and "timed out during startup" in line
