"""Every fault ends with the old state or the new one, and repeating the command then gives the new one.

FBCC_KILLS=100 makes the test of random kills longer.
"""

import json
import os
import random
import shutil
import time

import pytest

from fbcc import BadInput, ContinualClusterer
from fbcc.model import folder as model_folder
from tests.faults import harness
from tests.faults.harness import litter, run, state
from tests.support import TINY, Cli, write_pictures

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("faults")]
TRAIN = ["train", "digits", *TINY, "data.tasks=[2,2]", "train.checkpoint_seconds=0", "scale.workers=0"]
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
QUICK = [name for name in COMMANDS if name != "tracked train"]


class Homes:
    """Copies of one folder with photos, a model of two tasks, and a workspace with a finished run."""

    def __init__(self, root):
        self.root, self.count, self.unbroken = root, 0, {}
        photos = write_pictures(root / "original/photos", [0, 1], 6)
        for name in ("tmp", "logs"):
            (root / "original" / name).mkdir()
        ContinualClusterer(2, "digits", {"train.epochs": 2}).fit(photos).partial_fit(photos).save(root / "original/m")
        (root / "original/fixes.csv").write_text("path,name\nphotos/0-000.png,plums\n")
        edits = {"model": model_folder.load(root / "original/m").origin, "names": {0: "figs"}, "merges": [[0, 1]]}
        (root / "original/edits.json").write_text(json.dumps(edits))
        assert run(root / "original", FINISHED)[0] == 0
        self.before = state(root / "original")

    def new(self):
        shutil.rmtree(self.root / "copy", ignore_errors=True)
        return shutil.copytree(self.root / "original", self.root / "copy")

    def after(self, name):
        """The state that an unbroken command leaves, and how long it takes."""
        if name not in self.unbroken:
            home, started = self.new(), time.monotonic()
            assert (done := run(home, COMMANDS[name]))[0] == 0, done[1]
            self.unbroken[name] = time.monotonic() - started, state(home)
            assert not litter(home)
        return self.unbroken[name][::-1]

    def assert_recovers(self, home, name):
        found, after = state(home), self.unbroken[name][1]
        assert all(found.get(key) in (self.before.get(key), after.get(key)) for key in found | self.before)
        assert not [
            path
            for path in (home / "tmp").rglob("*")
            if path.is_file() and path.stat().st_size > 4000 and "tracked" not in name
        ]
        if found != after or "train" in name or name == "clean":
            assert (done := run(home, COMMANDS[name]))[0] == 0, done[1]
            assert state(home) == after and not litter(home)
        if name == "tracked train":
            assert "FINISHED" in [
                each.info.status
                for each in Cli(shutil.copytree(home / "work", self.root / f"w{time.time_ns()}")).mlflow_runs()
            ]


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    return Homes(tmp_path_factory.mktemp("faults"))


@pytest.mark.parametrize(
    "name", [name for name in QUICK if name not in ("merge", "drop", "apply")]
)  # They save like `name`.
def test_a_kill_at_each_step_that_changes_a_file(homes, name):
    homes.after(name)
    for step in range(1, 200, 5 if "learn" in name or name == "train" else 1):
        if (status := run(home := homes.new(), COMMANDS[name], (harness.die_at, step))[0]) == 0:
            break
        assert status == -9
        homes.assert_recovers(home, name)
    assert 2 < step < 199


def test_kills_at_random_moments(homes):
    chance, wanted, kills = random.Random(0), int(os.environ.get("FBCC_KILLS", 4)), 0
    while kills < wanted:
        name = [*COMMANDS, "tracked train", "learn"][::-1][kills % (len(COMMANDS) + 2)]
        seconds = homes.after(name)[1] * chance.random()
        kills += harness.kill_after(home := homes.new(), COMMANDS[name], seconds) == -9
        homes.assert_recovers(home, name)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_is_named(homes, name):
    homes.after(name)
    for size in (100, 20_000):
        status, said = run(home := homes.new(), COMMANDS[name], (harness.full_disk, size))
        assert status != 0 or size > 100
        assert status == 0 or (f"{home}/" in said.splitlines()[-1] and "Traceback" not in said), said
        homes.assert_recovers(home, name)


@pytest.mark.parametrize("name", QUICK)
def test_a_read_only_folder_is_named_and_can_still_be_read(homes, name):
    home = homes.new()
    folders = [path for path in (home, *home.rglob("*")) if path.is_dir() and path.name not in ("tmp", "logs")]
    for folder in folders:
        folder.chmod(0o555)
    try:
        status, said = run(home, COMMANDS[name], (harness.as_an_ordinary_user,))
        assert status in (1, 2) and f"{home}" in said.splitlines()[-1] and "Traceback" not in said, said
        assert run(home, ["predict", "m", "photos"], (harness.as_an_ordinary_user,))[0] == 0
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert state(home) == homes.before


def test_of_writers_at_once_each_is_recorded_or_refused(homes):
    home = homes.new()
    started = [harness.start(home, ["model", "name", "m", number, f"name {number}"]) for number in range(4)]
    ended = [harness.finish(home, each) for each in started]
    assert all(status == 0 or "another fbcc process" in said for status, said in ended)
    names = [each.name for each in model_folder.load(home / "m").table.clusters]
    assert any(names) and names == [None if status else f"name {number}" for number, (status, _) in enumerate(ended)]


def test_running_out_of_memory_is_explained(homes):
    words = [*TRAIN, "data.size=512", "teacher.arch=resnet18", "train.batch_size=32", "tracking.enabled=false"]
    status, said = run(homes.new(), words, (harness.little_memory,))
    assert status == 1 and "ran out of memory" in said and "Traceback" not in said, said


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
    original = homes.root / "original"
    for file in [path for path in (original / "work/runs/first").rglob("*") if path.is_file()]:
        (damaged := (home := homes.new()) / file.relative_to(original)).write_bytes(damage(file.read_bytes()))
        status, said = run(home, FINISHED)
        if status:
            assert status == 2 and f"{damaged} is damaged" in said and "delete it" in said, said
            damaged.unlink()
            assert run(home, FINISHED)[0] == 0
        assert state(home) == homes.before


def test_an_altered_checkpoint_gives_way_to_the_one_before(homes):
    folder = (home := homes.new()) / "work/runs/first"
    shutil.rmtree(folder / "model")
    (last := folder / "checkpoints/task-0002-finished.safetensors").write_bytes(zeroed(last.read_bytes()))
    assert "does not match its checksum" in run(home, FINISHED)[1] and state(home) == homes.before


def test_repeating_a_run_keeps_the_names_that_its_model_was_given(homes):
    home = homes.new()
    assert run(home, ["model", "name", "work/runs/first/model", 0, "zero"])[0] == run(home, FINISHED)[0] == 0
    assert model_folder.load(home / "work/runs/first/model").table.clusters[0].name == "zero"
