"""Locks and half-written files, between real processes and threads."""

import fcntl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from fbcc import storage
from fbcc.basics.errors import InUse


@contextmanager
def killed_within(context, path):
    """Another process is inside `storage.CONTEXT(path)` during the block, and is then killed."""
    program = f"""
import pathlib, sys
from fbcc import storage
with storage.{context}(pathlib.Path(sys.argv[1])):
    print("inside", flush=True)
    sys.stdin.read()
"""
    with subprocess.Popen(
        [sys.executable, "-c", program, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        try:
            assert other.stdout.readline() == b"inside\n"
            yield
        finally:
            other.kill()
            other.wait()


def test_a_lock_ends_with_its_process_and_asking_does_not_disturb_it(tmp_path):
    with killed_within("lock_for_writing", tmp_path):
        assert storage.is_locked(tmp_path)
        with pytest.raises(InUse), storage.lock_for_writing(tmp_path):
            pass
        assert storage.is_locked(tmp_path)
    assert not storage.is_locked(tmp_path)
    with storage.lock_for_writing(tmp_path):
        assert storage.is_locked(tmp_path)
    assert not list(tmp_path.iterdir())


def test_asking_creates_nothing(tmp_path):
    assert not storage.is_locked(tmp_path)
    assert not storage.is_locked(tmp_path / "absent")
    assert not list(tmp_path.iterdir())


def test_readers_share_a_folder_and_keep_a_writer_out(tmp_path):
    with killed_within("lock_for_reading", tmp_path):
        with storage.lock_for_reading(tmp_path):
            assert not storage.is_locked(tmp_path)
        with pytest.raises(InUse), storage.lock_for_writing(tmp_path):
            pass
    with storage.lock_for_writing(tmp_path):
        assert storage.is_locked(tmp_path)


def test_another_thread_can_release_a_lock(tmp_path):
    held = ExitStack()
    held.enter_context(storage.lock_for_writing(tmp_path))
    with (tmp_path / storage.LOCK_FILE).open() as lock_file, ThreadPoolExecutor(1) as pool:
        pool.submit(held.close).result()
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Raises if it is still locked.


def test_writers_never_overlap_although_each_deletes_the_lock_file(tmp_path):
    inside, crowds = [], []

    def write(writer):
        for _ in range(150):
            with suppress(InUse), storage.lock_for_writing(tmp_path):
                inside.append(writer)
                time.sleep(0)  # Lets another thread run.
                crowds.append(len(inside))
                inside.remove(writer)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert set(crowds) == {1}


def test_a_half_written_file_is_deleted_only_once_its_writer_is_dead(tmp_path):
    with killed_within("open_atomic", tmp_path / "unfinished"):
        storage.write(tmp_path / "other", "text")
        assert len(list(tmp_path.glob(f".*{storage.PARTIAL_SUFFIX}"))) == 1
    storage.write(tmp_path / "other", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


def test_a_scratch_folder_is_private_and_goes_after_an_error():
    with pytest.raises(KeyError), storage.temporary_folder() as folder:
        (folder / "file").touch()
        assert folder.stat().st_mode & 0o077 == 0
        raise KeyError
    assert not folder.exists()
