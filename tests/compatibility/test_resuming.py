"""Half-finished work ends as it would have, and nothing that was done is done again."""

import json
import re
import shutil
from functools import partial

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

import fbcc
from tests.compatibility.releases import (
    ACCURACY_TOLERANCE,
    CONTINUED,
    SEEDED_RUNS,
    UNTRAINED_TOLERANCE,
    WORK,
    assert_exact_on_recording_machine,
    assert_holds,
    assert_repeats_answers,
    assert_repeats_run,
    assert_repeats_runs,
    assert_repeats_search,
    assert_same_probabilities,
    assert_same_run,
    durations_of,
    fixture_folder,
    only,
    settings_in,
    words_in,
)
from tests.fixtures.records import outcome_of

STEPS_IN_AN_EPOCH = {2: 3 * 2, 3: 2 * 2}
"""Of each format's killed `learn`: its batches, once for the teacher and once for the student."""


def begun_runs(folder):
    """The durations in each run below `folder` that has a checkpoint."""
    return {file.parents[1]: durations_of(file.parents[1]) for file in folder.rglob("checkpoints/task-*.safetensors")}


def assert_continued(runs):
    assert runs
    for run, durations in runs.items():
        assert durations_of(run)[: len(durations)] == durations, run


def train_again(version, name, home):
    """Repeats the command of a killed run."""
    _, preset, *words = WORK[version][name]["words"]
    return fbcc.train(preset, settings_in(home, words), workspace="workspace")


def test_a_format_1_run_stopped_between_tasks_resumes_from_its_stored_config(tmp_path):
    folder = shutil.copytree(fixture_folder(1) / "run", tmp_path / "runs/old")
    begun = begun_runs(folder)
    result = fbcc.train(folder / "config.yaml", {"name": "old"}, workspace=tmp_path)
    assert_continued(begun)
    assert_repeats_run(outcome_of(folder) | result, CONTINUED[1, "resume", "old"])


@pytest.mark.parametrize(("version", "name"), [(1, "half"), (2, "half-carried"), (3, "half-rows")])
def test_a_run_killed_within_a_task_ends_as_an_unbroken_one_in_its_own_mlflow_run(version, name, home, home_cli):
    folder = home / "workspace/runs" / name
    begun = begun_runs(folder)
    earlier_ids = [json.loads(file.read_text())["run_id"] for file in folder.glob("mlflow.json")]
    if version == 1:
        unbroken = SEEDED_RUNS[1][name]
        result = fbcc.train(folder / "config.yaml", workspace="workspace")
    else:
        unbroken = WORK[version][name]["result"]
        result = train_again(version, name, home)

    outcome = outcome_of(folder) | result
    assert_same_run(outcome, unbroken)
    assert_repeats_run(outcome, unbroken if version == 3 else CONTINUED[version, "resume", name])
    assert_continued(begun)
    run_id = result["run_id"]
    assert earlier_ids == ([] if version == 3 else [run_id])  # Format 3's was killed before MLflow had heard of it.
    steps = [metric.step for metric in home_cli.mlflow.get_metric_history(run_id, "loss/entropy")]
    assert steps == list(range(1, len(unbroken["losses"]) + 1))


@pytest.mark.parametrize("by", ["its command", "its stored config"])
def test_a_run_that_spelled_frozen_as_fbcc_with_a_frozen_teacher_resumes(by, home):
    folder = home / "workspace/runs/half-frozen"
    begun = begun_runs(folder)
    if by == "its command":
        result = train_again(2, "half-frozen", home)
    else:
        result = fbcc.train(folder / "config.yaml", workspace="workspace")
    assert result["config"]["method"] == {"name": "frozen"}
    assert_repeats_run(outcome_of(folder) | result, CONTINUED[2, "resume", "half-frozen"])
    # It had learned two tasks. The memory groups the other three, by other rules than format 2's unbroken run.
    scores, unbroken = result["scores"], WORK[2]["half-frozen"]["result"]["scores"]
    for name in ("known", "global"):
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


@pytest.mark.parametrize(("version", "name"), [(3, "on-files"), (3, "frozen")])
def test_a_finished_run_is_not_run_again(version, name, home):
    recorded = SEEDED_RUNS[version][name]
    begun = begun_runs(home / "workspace/runs" / name)
    words = [*recorded["words"], "scale.workers=0", "tracking.enabled=false", f"name={name}"]
    result = fbcc.train(recorded["preset"], settings_in(home, words), workspace="workspace")
    assert_holds(result, only(recorded, "scores", "weights"))
    assert_continued(begun)


def log_steps(file):
    """Adds a line to `file` for each step that an optimiser takes in this process."""

    def log(*arguments):
        with file.open("a") as lines:
            lines.write("step\n")

    register_optimizer_step_post_hook(log)


@pytest.mark.parametrize(("version", "queries", "epochs"), [(2, "queries", 24), (3, "queries.npy", 16)])
def test_a_killed_learn_of_a_curated_model_ends_as_an_unbroken_one(version, queries, epochs, home, home_cli, tmp_path):
    unbroken = WORK[version]["half-learned"]
    steps = tmp_path / "steps"
    result = home_cli.json(*unbroken["words"], preexec_fn=partial(log_steps, steps))

    epochs_done = int(re.search(r"epoch-(\d+)", unbroken["reached"])[1])
    least = (epochs - epochs_done) * STEPS_IN_AN_EPOCH[version]
    assert least <= len(steps.read_text().splitlines()) < epochs * STEPS_IN_AN_EPOCH[version] / 2
    assert_holds(result, only(unbroken["result"], "task", "clusters", "sizes", "joined", "too_rare"))
    model = fbcc.ContinualClusterer.load("models/half-learned")
    assert_holds(model.info()["clusters"], unbroken["info"]["clusters"])
    assert_same_probabilities(model.predict_proba(queries), unbroken["probabilities"], tolerance=0.1)
    assert_repeats_answers(model, queries, unbroken if version == 3 else CONTINUED[2, "resume", "half-learned"])
    assert not (home / "models/half-learned/.learning").exists()


def test_a_killed_shipped_study_ends_as_an_unbroken_one(home):
    _, study, *words = WORK[2]["half-study"]["words"]
    folder = home / "workspace/studies/half-study"
    begun = begun_runs(folder)
    variants = fbcc.ablate(study, settings_in(home, words), workspace="workspace")["variants"]

    assert_continued(begun)
    assert_repeats_runs(folder, CONTINUED[2, "resume", "half-study"]["runs"])
    unbroken = WORK[2]["half-study"]["result"]["variants"]
    assert [variant["name"] for variant in variants] == [variant["name"] for variant in unbroken]
    for variant, recorded in zip(variants, unbroken, strict=True):
        assert not variant["failed"]
        assert variant["metrics"].keys() >= recorded["metrics"].keys()
        tolerances = dict.fromkeys(["spectral/acc", "known/acc", "global/acc"], ACCURACY_TOLERANCE)
        for metric, tolerance in (tolerances | {"parameters/total": 0, "stored/images": 0}).items():
            expected = {"mean": recorded["metrics"][metric]["mean"]}
            assert_holds(variant["metrics"][metric], expected, tolerance=tolerance, where=f"{variant['name']} {metric}")


def test_a_killed_shipped_search_keeps_its_trials_and_finds_the_same_winner(home, home_cli):
    folder = home / "workspace/searches/half-search"
    begun = begun_runs(folder)
    result = home_cli.json(*words_in(home, WORK[2]["half-search"]["words"]), "scale.workers=0")

    assert_continued(begun)
    # The last trial and the reruns had learned nothing yet, so the memory groups their images, as in any new run.
    *ended, _ = WORK[2]["half-search"]["result"]["trials"]
    kept = [only(trial, "chosen", "state", "values", "parameters") for trial in ended]
    assert_holds(result["trials"][:-1], kept, tolerance=UNTRAINED_TOLERANCE)
    continued = CONTINUED[2, "resume", "half-search"]
    assert_repeats_search(result, continued["result"], tolerance=UNTRAINED_TOLERANCE)
    assert_repeats_runs(folder, continued["runs"])
    assert result["best"]["config"]["method"] == {"name": "frozen"}
    assert home_cli.mlflow.get_model_version_by_alias("photos", "champion").run_id == result["best"]["run_id"]


def assert_no_second_mlflow_run(folder, cli):
    """MLflow has one run for each of a search's folders, whether that began before the kill or after it."""
    run_ids = {json.loads(file.read_text())["run_id"] for file in folder.glob("runs/*/mlflow.json")}
    parent = json.loads((folder / "result.json").read_text())["run_id"]
    children = {run.info.run_id for run in cli.mlflow_runs() if run.data.tags.get("mlflow.parentRunId") == parent}
    assert children == run_ids


def resume_grown_search(home, cli, *words):
    """It was killed in the first task of the trial that goes on to win, at its second look."""
    first, unbroken = WORK[3]["search"]["result"], WORK[3]["half-grown"]
    folder = home / "workspace/searches/search"
    begun = begun_runs(folder)
    assert cli.json("best", "search")["run_id"] == first["best"]["run_id"]
    result = cli.json(*words_in(home, unbroken["words"]), *words)

    assert_continued(begun)
    assert_repeats_search(result, unbroken["result"])
    assert_repeats_runs(folder, unbroken["runs"])
    assert result["run_id"] == first["run_id"]
    earlier = [only(trial, "state", "values", "run_id") for trial in first["trials"]]
    assert_holds(result["trials"][: len(earlier)], earlier)
    statuses = [cli.mlflow.get_run(trial["run_id"]).info.status for trial in result["trials"]]
    assert statuses == ["FINISHED"] * len(result["trials"])
    assert_no_second_mlflow_run(folder, cli)
    assert cli.mlflow.get_model_version_by_alias("search", "champion").run_id == result["best"]["run_id"]


@pytest.mark.parametrize("version", [3])
def test_a_search_killed_while_it_grew_ends_as_an_unbroken_one(home, home_cli):
    resume_grown_search(home, home_cli, "scale.workers=0")


@pytest.mark.parametrize("version", [3])
def test_a_search_killed_while_it_grew_ends_as_an_unbroken_one_on_ray(shared_ray, home, home_cli):
    resume_grown_search(home, home_cli)


@pytest.mark.parametrize("version", [3])
def test_a_tuned_study_killed_in_its_selection_ends_as_an_unbroken_one(home, home_cli):
    unbroken = WORK[3]["half-tuned"]
    study, search = home / "workspace/studies/half-tuned", home / "workspace/searches/half-tuned.fbcc"
    begun = begun_runs(search)
    run_ids = [json.loads((folder / "mlflow.json").read_text())["run_id"] for folder in (study, search)]
    assert "scale.workers=0" in unbroken["words"]
    result = home_cli.json(*words_in(home, unbroken["words"]))

    assert_continued(begun)
    searched = json.loads((search / "result.json").read_text())
    assert [result["run_id"], searched["run_id"]] == run_ids
    assert_repeats_search(searched, unbroken["search"])
    assert_repeats_runs(search, unbroken["search_runs"])
    assert_no_second_mlflow_run(search, home_cli)

    assert_repeats_runs(study, unbroken["runs"])
    figures = [
        {
            "name": variant["name"],
            "search": variant["search"] and only(variant["search"], "trials", "trial", "chosen"),
            "metrics": {
                metric: only(variant["metrics"][metric], "mean", "n") for metric in ("known/acc", "global/acc")
            },
        }
        for variant in unbroken["result"]["variants"]
    ]
    assert_holds(result["variants"], figures, tolerance=ACCURACY_TOLERANCE)
    assert_exact_on_recording_machine(result["variants"], figures)
