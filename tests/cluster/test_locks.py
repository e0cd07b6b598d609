"""Claims on a folder in real S3."""

import time
from contextlib import ExitStack

import pytest

from fbcc import RunFailed, storage
from fbcc.basics.errors import InUse
from fbcc.storage import leases
from tests.cluster.conftest import WORKSPACE
from tests.support import LOCAL, TINY, Cli, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.cluster, pytest.mark.usefixtures("cloud")]


def test_of_two_drivers_with_one_name_that_share_no_folder_one_is_refused(tmp_path):
    cli, words = Cli(WORKSPACE), ["train", "digits", *TINY, *LOCAL, "train.epochs=5000", "name=twice"]
    drivers = []
    for name in "ab":
        (tmp_path / name).mkdir()
        drivers.append(cli.start(*words, env=cli.env | dict.fromkeys(("HOME", "TMPDIR"), str(tmp_path / name))))
    try:
        (refused,) = wait_for(lambda: [driver for driver in drivers if driver.poll() is not None])
        assert refused.returncode == 2 and "another fbcc process is using it" in refused.stderr.read()
    finally:
        for driver in drivers:
            driver.kill()
            driver.communicate()


def test_a_living_claim_holds_a_dead_one_lapses_and_its_holder_can_no_longer_write(monkeypatch):
    monkeypatch.setattr(leases, "SECONDS_BETWEEN_RENEWALS", 0.2)
    monkeypatch.setattr(leases, "SECONDS_UNTIL_STALE", 3)
    folder = storage.location(f"{WORKSPACE}/claimed")
    with ExitStack() as held:
        held.enter_context(storage.exclusive(folder))
        time.sleep(4)
        with pytest.raises(InUse):
            held.enter_context(storage.exclusive(folder))
        wait_for(lambda: (folder / storage.LOCK).write_text("another process") and leases._lost, pause=0.5)
        with pytest.raises(RunFailed, match="took over"):
            storage.write(folder / "result.json", "{}")
    assert (folder / storage.LOCK).read_text() == "another process"
    with storage.exclusive(folder):
        storage.write(folder / "result.json", "{}")
    assert [file.name for file in folder.iterdir()] == ["result.json"]
