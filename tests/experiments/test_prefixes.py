import shutil
import threading
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.experiments.prefixes import PrefixCache, name_prefix
from fbcc.model.model import Model
from fbcc.networks.weights import serialise
from fbcc.runs.config import make_config
from fbcc.runs.key import RunKey
from fbcc.runs.run import IDLE, Pruned, Run, read_shared_tasks
from fbcc.runs.single import execute_alone
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store
from fbcc.training import checkpoints, loop
from fbcc.training.events import TaskDone
from fbcc.training.task import TaskTrainer
from tests.support import CPU, stream_of, tiny, train, weights

FOUR_TASKS = ["data.tasks=[2,2,2,2]", "data.per_class=10", "method.assignment=heads", "train.epochs=1"]
FOUR_TASKS += ["scoring.spectral=false"]


@pytest.fixture
def trained(monkeypatch):
    """The task of every epoch that is really trained."""
    tasks, real = [], TaskTrainer.run_epoch
    monkeypatch.setattr(TaskTrainer, "run_epoch", lambda self, e: tasks.append(self.method.task) or real(self, e))
    return tasks


def key_of(config, stream=None):
    return RunKey.from_config(config, (stream or stream_of(config)).fingerprint)


def prune_after(task):
    def observe(event):
        if isinstance(event, TaskDone) and event.task == task:
            raise Pruned

    return observe


def execute(folder, cache, *words, store=None, last_task=None):
    """The run's result, or for one that stops after `last_task` only its shared tasks."""
    config = tiny(*FOUR_TASKS, f"name={folder.name}", *words)
    run, key = Run(config, folder, prefixes=cache), key_of(config)
    if last_task is None:
        return execute_alone(run, key, stream_of(config), IDLE, store)
    with pytest.raises(Pruned), run.lock(key):
        run.train(key, stream_of(config), None, IDLE, prune_after(last_task))
    return {"shared_tasks": read_shared_tasks(folder)}


def test_a_run_from_a_shared_prefix_equals_one_without_and_has_its_whole_history(tmp_path, trained):
    cache, store = PrefixCache(tmp_path / "prefixes", 1e9), Store.for_workspace(Workspace(tmp_path))
    execute(tmp_path / "other", cache, "method.students=2")
    alone = execute(tmp_path / "alone", None, store=store)
    trained.clear()
    shared = execute(tmp_path / "shared", cache, store=store)
    assert trained == [3, 4] and (shared["shared_tasks"], alone["shared_tasks"]) == ([1, 2], [])
    assert weights(tmp_path / "shared") == weights(tmp_path / "alone") != weights(tmp_path / "other")

    def history(result, name):
        return [(row.step, row.value) for row in store.client.get_metric_history(result["run_id"], name)]

    for name in store.client.get_run(alone["run_id"]).data.metrics.keys() - {"seconds", "images_per_second"}:
        assert history(shared, name) == history(alone, name)
    assert len(history(shared, "loss/entropy")) == len(history(shared, "known/task_1")) == 4


def test_a_ten_task_sweep_of_m_has_19_000_distinct_epochs_of_41_400():
    paper = ["data.tasks=10", "train.first_epochs=1000", "train.epochs=400"]
    stream, configs = stream_of(tiny(*paper)), [tiny(*paper, f"method.students={m}") for m in range(2, 11)]
    epochs = [(name_prefix(key_of(c, stream), IDLE, t), c.train.epochs_in(t)) for c in configs for t in range(1, 11)]
    assert (sum(dict(epochs).values()), sum(count for _, count in epochs)) == (19_000, 41_400)


def test_runs_that_need_a_prefix_at_once_train_it_once(tmp_path):
    cache, arrived = PrefixCache(tmp_path / "prefixes", 1e9), threading.Event()

    def follow():
        with cache.share(key_of(tiny(*FOUR_TASKS, "method.students=2")), tmp_path / "follower", 4, IDLE):
            arrived.set()

    with cache.share(key_of(tiny(*FOUR_TASKS)), tmp_path / "leader", 4, IDLE) as offer:
        (follower := threading.Thread(target=follow)).start()
        train(tmp_path / "leader", *FOUR_TASKS, observe=offer, last_task=2)
        assert arrived.wait(60)  # Before the leader has ended.
    follower.join()
    assert read_shared_tasks(tmp_path / "follower") == [1, 2]


def test_a_failed_run_and_a_damaged_entry_hold_nobody_up(tmp_path, trained):
    cache = PrefixCache(tmp_path / "prefixes", 1e9)
    for name in "ab":
        with pytest.raises(RunFailed):
            execute(tmp_path / name, cache, "method.weights.distillation=1e39")
    assert trained == [1, 2, 2]
    (entry,) = cache.folder.glob("*.safetensors")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert execute(tmp_path / "c", cache, last_task=1)["shared_tasks"] == []
    assert execute(tmp_path / "d", cache, last_task=1)["shared_tasks"] == [1]


def test_the_cache_keeps_the_most_recently_used_entries_that_fit(tmp_path):
    execute(tmp_path / "sized", None, last_task=1)
    cache = PrefixCache(
        tmp_path / "prefixes", 2.5 * checkpoints.get_task_end_path(tmp_path / "sized/checkpoints", 1).stat().st_size
    )
    found = [
        bool(execute(tmp_path / str(turn), cache, f"seed={seed}", last_task=1)["shared_tasks"])
        for turn, seed in enumerate([0, 1, 0, 2, 0, 1])
    ]
    assert found == [False, False, True, False, True, False]
    assert len(list(cache.folder.glob("*.safetensors"))) == 2
    assert PrefixCache.from_config(tiny("scale.prefix_cache_gb=0"), Workspace(tmp_path)) is None


def test_only_the_declared_settings_can_differ_within_a_prefix():
    config = tiny()
    ignored = config.flat().keys() - config.prefix_settings(1).keys()
    assert ignored == {
        f"method.{key}" for key in ("anchors", "prototypes", "weights.distillation", "weights.old_heads", "lr.teacher")
    }
    assert config.prefix_settings(3).keys() == config.flat().keys()
    stream = stream_of(config)
    other_pixels = replace(stream, tasks=[replace(stream.tasks[0], inputs=255 - stream.tasks[0].inputs)])
    others = [(stream, IDLE), (other_pixels, IDLE), (stream, IDLE._replace(workers=2)), (stream, IDLE._replace(cpus=2))]
    assert len({name_prefix(key_of(config, stream), placement, 1) for stream, placement in others}) == 4


LATE = {
    "method.students": [2, 3, 4],
    "method.prototypes": [True, False],
    "method.weights.distillation": [0, 1, 3],
    "method.weights.old_heads": [0, 1],
    "method.lr.teacher": [1e-3, 1e-2],
    "train.epochs": [1, 2],
    "train.first_epochs": [None, 1, 2],
}
EARLY = {
    "seed": [0, 1],
    "data.seed": [0, 1],
    "method.assignment": ["heads", "experts"],
    "method.distill_from": ["students", "teacher"],
    "method.weights.entropy": [1, 2],
    "method.lr.first_teacher": [1e-3, 1e-2],
    "method.lr.heads": [1e-3, 1e-2],
    "augment.flip": [0, 0.5],
    "train.precision": ["float32", "bfloat16"],
}


def choices(options, most):
    pairs = [(key, value) for key, values in options.items() for value in values]
    return st.lists(st.sampled_from(pairs), min_size=1, max_size=most).map(dict)


def configs_and_shared_tasks(base, change):
    configs = [make_config(tiny(*FOUR_TASKS).flat() | base | extra) for extra in ({}, change)]
    streams = [stream_of(config) for config in configs]
    first, second = (
        [name_prefix(key_of(config, stream), IDLE, task) for task in range(1, 5)]
        for config, stream in zip(configs, streams, strict=True)
    )
    same = [one == other for one, other in zip(first, second, strict=True)]
    assert same == sorted(same, reverse=True)
    return configs, sum(same)


@given(choices(LATE | EARLY, 4), choices(LATE, 2) | choices(LATE | EARLY, 2))
def test_keys_never_meet_again_and_an_early_setting_parts_them_at_once(base, change):
    with suppress(BadInput):
        (first, second), shared = configs_and_shared_tasks(base, change)
        if any(first.flat()[key] != second.flat()[key] for key in EARLY):
            assert shared == 0


EVERY_LATE_ONE = {"method.prototypes": False, "method.weights.distillation": 3, "method.weights.old_heads": 1}
EVERY_LATE_ONE |= {"method.lr.teacher": 1e-2, "train.epochs": 2, "train.first_epochs": 1, "method.students": 2}


@pytest.mark.parametrize(
    ("base", "change", "expected"),
    [
        ({}, EVERY_LATE_ONE, 1),
        ({"method.assignment": "experts"}, EVERY_LATE_ONE, 1),
        ({"method.assignment": "carried"}, {"method.weights.distillation": 0}, 1),
        ({"method.distill_from": "teacher"}, {"method.weights.distillation": 0, "method.prototypes": False}, 1),
        ({"method.assignment": "carried"}, {"method.students": 2}, 2),
        ({"method.weights.old_heads": 1}, {"method.students": 4}, 3),
        ({}, {"train.first_epochs": 1}, 4),
    ],
)
def test_equal_keys_mean_equal_checkpoints(base, change, expected):
    configs, shared = configs_and_shared_tasks(base, change)
    assert shared == expected

    def state(config):
        stream = stream_of(config)
        prefix = replace(stream, tasks=stream.tasks[:shared])
        reached = loop.train(Model(config, stream.shape), prefix, None, CPU, lambda event: None)
        return [replace(event, seconds=0) for event in reached.history], serialise(reached.weights)

    assert state(configs[0]) == state(configs[1])


def test_a_weights_file_counts_by_its_content(tmp_path, weights_file):
    cache, file = PrefixCache(tmp_path / "prefixes", 1e9), shutil.copy(weights_file, tmp_path / "teacher.safetensors")
    words = ["teacher.arch=test_resnet", f"teacher.pretrained={file}", "teacher.input_size=32"]
    words += ["teacher.fine_tune=true"]
    assert [execute(tmp_path / name, cache, *words, last_task=1)["shared_tasks"] for name in "ab"] == [[], [1]]
    save_file({name: 2 * value for name, value in load_file(weights_file).items()}, file)
    assert execute(tmp_path / "c", cache, *words, last_task=1)["shared_tasks"] == []
    with pytest.raises(BadInput, match="the teacher's weights file was"):
        execute(tmp_path / "a", cache, *words)
