"""Half-finished work ends as it would have, and nothing that was done is done again."""

import json
import shutil
from functools import partial

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

import fbcc
from fbcc.evaluation.results import metrics
from tests.compatibility.releases import (
    ACCURACY_TOLERANCE,
    SEEDED_RUNS,
    UNTRAINED_TOLERANCE,
    WORK,
    assert_holds,
    assert_same_probabilities,
    assert_same_run,
    durations_of,
    fixture_folder,
    settings_in,
    words_in,
)


def begun_runs(folder):
    """The durations in each run below `folder` that has a checkpoint."""
    return {file.parents[1]: durations_of(file.parents[1]) for file in folder.rglob("checkpoints/task-*.safetensors")}


def assert_continued(runs):
    assert runs
    for run, durations in runs.items():
        assert durations_of(run)[: len(durations)] == durations, run


def train_again(name, home):
    """Repeats the command of a format-2 run."""
    _, preset, *words = WORK[name]["words"]
    return fbcc.train(preset, settings_in(home, words), workspace="workspace")


def test_a_format_1_run_stopped_between_tasks_resumes_from_its_stored_config(tmp_path):
    folder = shutil.copytree(fixture_folder(1) / "run", tmp_path / "runs/old")
    begun = begun_runs(folder)
    result = fbcc.train(folder / "config.yaml", {"name": "old"}, workspace=tmp_path)
    assert_continued(begun)
    assert len(result["scores"]["known"]["matrix"]) == 2


@pytest.mark.parametrize(("version", "name"), [(1, "half"), (2, "half-carried")])
def test_a_run_killed_within_a_task_ends_as_an_unbroken_one_in_its_own_mlflow_run(version, name, home, home_cli):
    folder = home / "workspace/runs" / name
    begun = begun_runs(folder)
    run_id = json.loads((folder / "mlflow.json").read_text())["run_id"]
    if version == 1:
        unbroken = SEEDED_RUNS[1][name]
        result = fbcc.train(folder / "config.yaml", workspace="workspace")
    else:
        unbroken = WORK[name]["result"]
        result = train_again(name, home)

    assert_same_run(result, folder, unbroken)
    assert_continued(begun)
    assert result["run_id"] == run_id
    steps = [metric.step for metric in home_cli.mlflow.get_metric_history(run_id, "loss/entropy")]
    assert steps == list(range(1, len(unbroken["losses"]) + 1))


@pytest.mark.parametrize("by", ["its command", "its stored config"])
def test_a_run_that_spelled_frozen_as_fbcc_with_a_frozen_teacher_resumes(by, home):
    folder = home / "workspace/runs/half-frozen"
    begun = begun_runs(folder)
    if by == "its command":
        result = train_again("half-frozen", home)
    else:
        result = fbcc.train(folder / "config.yaml", workspace="workspace")
    assert result["config"]["method"] == {"name": "frozen"}
    # It had learned two tasks. The memory groups the other three, by other rules than the recorded run's.
    scores, unbroken = result["scores"], WORK["half-frozen"]["result"]["scores"]
    for name in ("known", "global"):
        assert len(scores[name]["matrix"]) == 5
        assert_holds(scores[name]["matrix"][:2], unbroken[name]["matrix"][:2], tolerance=UNTRAINED_TOLERANCE)
    assert_holds(scores["spectral"], unbroken["spectral"], tolerance=UNTRAINED_TOLERANCE)
    assert_continued(begun)


@pytest.mark.parametrize(("version", "name"), [(1, "frozen"), (2, "frozen-recurring")])
def test_a_finished_run_with_a_frozen_teacher_is_the_same_run_under_its_command(version, name, home):
    recorded = SEEDED_RUNS[version][name]
    folder = home / "workspace/runs" / name
    begun = begun_runs(folder)
    words = [*recorded["words"], "scale.workers=0", "tracking.enabled=false", f"name={name}"]
    for preset, settings in (("digits", settings_in(home, words)), (folder / "config.yaml", None)):
        result = fbcc.train(preset, settings, workspace="workspace")
        assert result["config"]["method"] == {"name": "frozen"}
        assert result["scores"] == recorded["scores"]
    assert_continued(begun)


def log_steps(file):
    """Adds a line to `file` for each step that an optimiser takes in this process."""

    def log(*arguments):
        with file.open("a") as lines:
            lines.write("step\n")

    register_optimizer_step_post_hook(log)


def test_a_killed_learn_of_a_corrected_model_ends_as_an_unbroken_one(home, home_cli, tmp_path):
    unbroken = WORK["half-learned"]
    steps = tmp_path / "steps"
    result = home_cli.json(*unbroken["words"], preexec_fn=partial(log_steps, steps))

    # It had done 20 of its 24 epochs. Each has three batches, for the teacher and for the student.
    assert 4 * 3 * 2 <= len(steps.read_text().splitlines()) < 12 * 3 * 2
    assert_holds(result, {key: unbroken["result"][key] for key in ("task", "clusters", "sizes", "joined", "too_rare")})
    model = fbcc.ContinualClusterer.load("models/half-learned")
    assert_holds(model.info()["clusters"], unbroken["info"]["clusters"])
    assert_same_probabilities(model.predict_proba("queries"), unbroken["probabilities"], tolerance=0.1)
    assert not (home / "models/half-learned/.learning").exists()


def test_a_killed_shipped_study_ends_as_an_unbroken_one(home):
    _, study, *words = WORK["half-study"]["words"]
    begun = begun_runs(home / "workspace/studies/half-study")
    variants = fbcc.ablate(study, settings_in(home, words), workspace="workspace")["variants"]

    assert_continued(begun)
    unbroken = WORK["half-study"]["result"]["variants"]
    assert [variant["name"] for variant in variants] == [variant["name"] for variant in unbroken]
    for variant, recorded in zip(variants, unbroken, strict=True):
        assert not variant["failed"]
        assert variant["metrics"].keys() >= recorded["metrics"].keys()
        tolerances = dict.fromkeys(["spectral/acc", "known/acc", "global/acc"], ACCURACY_TOLERANCE)
        for metric, tolerance in (tolerances | {"parameters/total": 0, "stored/images": 0}).items():
            expected = {"mean": recorded["metrics"][metric]["mean"]}
            assert_holds(variant["metrics"][metric], expected, tolerance=tolerance, where=f"{variant['name']} {metric}")


@pytest.mark.slow
def test_a_killed_shipped_search_keeps_its_trials_and_finds_the_same_winner(shared_ray, home, home_cli):
    begun = begun_runs(home / "workspace/searches/half-search")
    result = home_cli.json(*words_in(home, WORK["half-search"]["words"]))

    assert_continued(begun)
    unbroken = WORK["half-search"]["result"]
    trials = [{key: trial[key] for key in ("chosen", "state", "values", "parameters")} for trial in unbroken["trials"]]
    # The last trial and the reruns had learned nothing yet, so the memory groups their images, as in any new run.
    last = result["trials"][2]
    afresh = metrics(fbcc.train(last["config"], {"scale.workers": 0, "tracking.enabled": False}, workspace="afresh"))
    trials[2] |= {"values": {"label_free/score": afresh["label_free/score"]}, "parameters": afresh["parameters/total"]}
    assert_holds(result["trials"], trials, tolerance=UNTRAINED_TOLERANCE)
    reruns = [{"trial": each["trial"], "selection": {"mean": last["value"], "n": 2}} for each in unbroken["candidates"]]
    assert_holds(result["candidates"], reruns, tolerance=UNTRAINED_TOLERANCE)
    assert result["best"]["verdict"] == unbroken["best"]["verdict"]
    assert result["best"]["config"]["method"] == {"name": "frozen"}
    assert home_cli.mlflow.get_model_version_by_alias("photos", "champion").run_id == result["best"]["run_id"]
