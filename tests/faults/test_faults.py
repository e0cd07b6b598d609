"""Every fault ends with the old state or the new one, and repeating the command then gives the new one.

FBCC_KILLS=100 makes the test of random kills longer.
"""

import json
import os
import random
import shutil
import signal
import time
from functools import partial

import pytest

from fbcc import BadInput, ContinualClusterer
from fbcc.model import folder as model_folder
from tests.commands import Cli
from tests.faults import harness
from tests.faults.harness import litter, run, state
from tests.planted import write_pictures
from tests.support import TINY

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("faults")]
BRIEF = ["data.tasks=[2,2]", "train.epochs=1", "method.assignment=heads"]
TRAIN = ["train", "digits", *TINY, *BRIEF, "train.checkpoint_seconds=0", "scale.workers=0"]
COMMANDS = {
    "first learn": [
        "learn",
        "new",
        "photos",
        "--clusters",
        2,
        "--preset",
        "digits",
        "train.epochs=3",
        "train.checkpoint_seconds=0",
    ],
    "learn": ["learn", "m", "photos", "--clusters", 2],
    "name": ["model", "name", "m", 0, "pears"],
    "merge": ["model", "merge", "m", 0, 1],
    "drop": ["model", "drop", "m", 1],
    "correct": ["model", "correct", "m", "fixes.csv"],
    "apply": ["model", "apply", "m", "edits.json"],
    "undo": ["model", "undo", "m"],
    "predict": [
        "predict",
        "m",
        "photos/0-00[01].png",
        "--out",
        "out.csv",
        "--sort-into",
        "sorted",
        "--copy",
        "--gallery",
        "g.html",
    ],
    "train": [*TRAIN, "name=second", "tracking.enabled=false"],
    "tracked train": [*TRAIN, "name=second"],
    "clean": ["clean"],
}
FINISHED = [*TRAIN, "name=first", "tracking.enabled=false"]
UNTRACKED = [name for name in COMMANDS if name != "tracked train"]
SAVE_LIKE_NAME = ("merge", "drop", "apply")
# The first two are killed at every step. Between them they save a model and checkpoints. The others store through the
# same code, or repeat a few steps for each of their files.
STEPS_BETWEEN_KILLS = {"correct": 1, "train": 1, "predict": 2, "clean": 2, "undo": 3, "first learn": 8, "learn": 8}


def succeed(home, words):
    status, printed = run(home, words)
    assert status == 0, printed


class Homes:
    """Copies of one folder with photos, a model of two tasks, and a workspace with a finished run."""

    def __init__(self, root):
        self.root, self.original = root, root / "original"
        self.after, self.seconds = {}, {}
        photos = write_pictures(self.original / "photos", [0, 1], 6)
        (self.original / "tmp").mkdir()
        model = ContinualClusterer(2, "digits", {"train.epochs": 2})
        model.fit(sorted(photos.iterdir())[1:]).partial_fit(sorted(photos.iterdir())[:-1]).save(self.original / "m")
        (self.original / "fixes.csv").write_text("path,name\nphotos/0-000.png,plums\n")
        edits = {"model": model_folder.load(self.original / "m").origin, "names": {0: "figs"}, "merges": [[0, 1]]}
        (self.original / "edits.json").write_text(json.dumps(edits))
        succeed(self.original, FINISHED)
        self.before = state(self.original)

    def new(self):
        shutil.rmtree(self.root / "copy", ignore_errors=True)
        return shutil.copytree(self.original, self.root / "copy")

    def run_unbroken(self, name):
        """Notes the state that the command leaves, and how long it takes."""
        if name not in self.after:
            home, started = self.new(), time.monotonic()
            succeed(home, COMMANDS[name])
            self.seconds[name] = time.monotonic() - started
            self.after[name] = state(home)
            assert not litter(home)

    def assert_recovers(self, home, name, *, killed):
        now, after = state(home), self.after[name]
        assert all(now.get(key) in (self.before.get(key), after.get(key)) for key in now | self.before)
        if name != "tracked train":
            assert not [path for path in (home / "tmp").rglob("*") if path.is_file() and path.stat().st_size > 4000]
        if killed:  # Only then may a temporary folder stay behind.
            shutil.rmtree(home / "tmp")
            (home / "tmp").mkdir()
        if now != after or "train" in name or name == "clean":
            succeed(home, COMMANDS[name])
            assert state(home) == after and not litter(home)
        if name == "tracked train":
            # A copy, because MLflow keeps its connection to a path, and the next home has the same one.
            workspace = shutil.copytree(home / "work", self.root / f"w{time.time_ns()}")
            assert "FINISHED" in [tracked.info.status for tracked in Cli(workspace).mlflow_runs()]


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    return Homes(tmp_path_factory.mktemp("faults"))


@pytest.mark.parametrize("name", STEPS_BETWEEN_KILLS)
def test_a_kill_at_a_step_that_changes_a_file(homes, name):
    homes.run_unbroken(name)
    kills = 0
    for step in range(1, 200, STEPS_BETWEEN_KILLS[name]):
        home = homes.new()
        status, printed = run(home, COMMANDS[name], partial(harness.die_at, step))
        if status != -signal.SIGKILL:
            break
        kills += 1
        homes.assert_recovers(home, name, killed=True)
    assert status == 0 and kills > 1, printed


def test_kills_at_random_moments(homes):
    chance, wanted, kills = random.Random(0), int(os.environ.get("FBCC_KILLS", 4)), 0
    names = ["learn", "tracked train", *reversed(COMMANDS)]
    while kills < wanted:
        name = names[kills % len(names)]
        homes.run_unbroken(name)
        home = homes.new()
        killed = harness.kill_after(home, COMMANDS[name], homes.seconds[name] * chance.random()) == -signal.SIGKILL
        homes.assert_recovers(home, name, killed=killed)
        if killed:
            kills += 1


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in SAVE_LIKE_NAME])
def test_a_full_disk_is_named(homes, name):
    homes.run_unbroken(name)
    for size in (100, 20_000):
        home = homes.new()
        status, printed = run(home, COMMANDS[name], partial(harness.full_disk, size))
        assert status != 0 or size > 100
        assert status == 0 or (f"{home}/" in printed.splitlines()[-1] and "Traceback" not in printed), printed
        homes.assert_recovers(home, name, killed=False)


@pytest.fixture
def read_only_home(homes):
    home = homes.new()
    folders = [path for path in (home, *home.rglob("*")) if path.is_dir() and path.name != "tmp"]
    for folder in folders:
        folder.chmod(0o555)
    yield home
    for folder in folders:
        folder.chmod(0o755)


@pytest.mark.parametrize("name", UNTRACKED)
def test_a_read_only_folder_is_named(homes, read_only_home, name):
    status, printed = run(read_only_home, COMMANDS[name], harness.as_an_ordinary_user)
    assert status in (1, 2) and str(read_only_home) in printed.splitlines()[-1] and "Traceback" not in printed, printed
    assert state(read_only_home) == homes.before


def test_a_read_only_model_still_predicts(read_only_home):
    status, printed = run(read_only_home, ["predict", "m", "photos"], harness.as_an_ordinary_user)
    assert status == 0 and printed.count(".png,") == 12, printed


def test_of_writers_at_once_each_is_recorded_or_refused(homes):
    home = homes.new()
    writers = [harness.start(home, ["model", "name", "m", number, f"name {number}"]) for number in range(4)]
    endings = [harness.finish(writer) for writer in writers]
    assert all(status == 0 or "another fbcc process" in printed for status, printed in endings)
    names = [cluster.name for cluster in model_folder.load(home / "m").table.clusters]
    assert any(names) and names == [None if status else f"name {number}" for number, (status, _) in enumerate(endings)]


def test_running_out_of_memory_is_explained(homes):
    words = [*TRAIN, "data.size=512", "teacher.arch=resnet18", "train.batch_size=32", "tracking.enabled=false"]
    status, printed = run(homes.new(), words, harness.little_memory)
    assert status == 1 and "ran out of memory" in printed and "Traceback" not in printed, printed


def zeroed(content):
    middle = len(content) // 2
    return content[:middle] + bytes(min(4096, middle)) + content[middle + 4096 :]


def one_digit_changed(content):
    return b"2".join(content.rsplit(b"1", 1))


DAMAGE = [lambda content: b"", lambda content: content[: len(content) // 2], zeroed, one_digit_changed]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_a_model_is_named(homes, damage, caplog):
    for name in ("model.json", "weights-*", "undo-*"):
        (file,) = (homes.new() / "m").glob(name)
        file.write_bytes(damage(file.read_bytes()))
        with pytest.raises(BadInput) as refusal:
            ContinualClusterer.load(file.parent).undo()
        assert f"{file} is damaged" in (caplog.text if name == "undo-*" else str(refusal.value))


@pytest.mark.parametrize("damage", [zeroed, one_digit_changed])
def test_damage_to_a_run_never_changes_its_model(homes, damage):
    for file in [path for path in (homes.original / "work/runs/first").rglob("*") if path.is_file()]:
        home = homes.new()
        damaged = home / file.relative_to(homes.original)
        damaged.write_bytes(damage(file.read_bytes()))
        status, printed = run(home, FINISHED)
        if status:
            assert status == 2 and f"{damaged} is damaged" in printed and "delete it" in printed, printed
            damaged.unlink()
            succeed(home, FINISHED)
        assert state(home) == homes.before


def test_an_altered_checkpoint_gives_way_to_the_one_before(homes):
    home = homes.new()
    shutil.rmtree(home / "work/runs/first/model")
    last = home / "work/runs/first/checkpoints/task-0002-finished.safetensors"
    last.write_bytes(zeroed(last.read_bytes()))
    assert "does not match its checksum" in run(home, FINISHED)[1] and state(home) == homes.before


def test_repeating_a_run_keeps_the_names_that_its_model_was_given(homes):
    home = homes.new()
    succeed(home, ["model", "name", "work/runs/first/model", 0, "zero"])
    succeed(home, FINISHED)
    assert model_folder.load(home / "work/runs/first/model").table.clusters[0].name == "zero"
