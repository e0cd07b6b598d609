"""`fbcc inspect`, on runs whose faults were planted."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver.common.by import By

import fbcc
from fbcc.evaluation.predictions import encode
from fbcc.runs.inspection.confusions import ScoredImage, find_confusions, group_images
from fbcc.runs.inspection.findings import _measure_clusters, find_drops
from fbcc.training.events import TaskDone
from tests.commands import Cli
from tests.planted import picture
from tests.support import LOCAL, TINY

LEMON = "<i>lemon"


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A run in which limes and lemons look the same, and half of the apples look like something else."""
    folder = tmp_path_factory.mktemp("planted")
    for number, (name, kinds) in enumerate(
        {"apple": [0, 1], LEMON: [2], "lime": [2], "pear": [3], "plum": [4]}.items()
    ):
        (folder / "fruit" / name).mkdir(parents=True)
        for seed in range(20):
            picture(kinds[seed % len(kinds)], 100 * number + seed).save(folder / "fruit" / name / f"{seed}.png")
    settings = {"data.name": "folder", "data.path": folder / "fruit", "data.size": 24, "data.holdout": 0}
    settings |= {"data.tasks": [3, 2], "method.name": "pixels", "name": "fruit", "scale.workers": 0}
    cli = Cli(folder / "workspace")
    return cli, fbcc.train("digits", settings, workspace=cli.workspace)


def test_a_planted_merge_and_split_are_found_by_name_and_nothing_else_is(planted):
    cli, result = planted
    found = cli.json("inspect", "fruit")
    assert [entry["classes"] for entry in found["merged"]] == [{LEMON: 1, "lime": 1}]
    assert [(entry["class"], list(entry["clusters"].values())) for entry in found["split"]] == [("apple", [0.5, 0.5])]
    assert sorted(cluster["images"] for cluster in found["clusters"]) == [10, 10, 20, 20, 40]
    assert found["scores"]["global"]["matrix"] == result["scores"]["global"]["matrix"] and not found["forgetting"]


def test_the_page_shows_pictures_of_each_confusion_and_names_as_text(planted, browser, tmp_path):
    cli, _ = planted
    printed = cli.run("inspect", cli.workspace / "runs/fruit", "--workspace", tmp_path / "other", cwd=tmp_path).stdout
    assert f"merges {LEMON} (100%) and lime (100%)" in printed and not list(tmp_path.iterdir())
    browser.get(Path(printed.rpartition("Page: ")[2].strip()).as_uri())
    strips = browser.find_elements(By.CSS_SELECTOR, ".strip")
    assert [strip.text.partition(",")[0] for strip in strips] == [LEMON, "lime", "apple", "apple"]
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [24] * 24


def test_mlflow_has_the_same_findings_and_no_picture(planted, tmp_path):
    cli, result = planted
    run = cli.mlflow.get_run(result["run_id"])
    assert "apple is split over the clusters" in run.data.tags["mlflow.note.content"]
    page = Path(cli.mlflow.download_artifacts(result["run_id"], "inspection.html", str(tmp_path))).read_text()
    assert "apple is split over the clusters" in page and "<img" not in page
    assert cli.mlflow.get_experiment(run.info.experiment_id).name == "fruit"


def test_a_run_is_inspected_without_its_images(planted, tmp_path):
    copy = shutil.copytree(planted[0].workspace / "runs/fruit", tmp_path / "runs/copy")
    (copy / "config.yaml").write_text((copy / "config.yaml").read_text().replace("/fruit", "/gone"))
    assert "There are no pictures" in Cli(tmp_path).run("inspect", "copy").stdout


def test_a_failed_run_says_why_and_a_study_names_a_run_to_inspect(cli):
    cli.run("train", "digits", *TINY, *LOCAL, "method.weights.entropy=1e39", "name=broken", status=1)
    assert "the entropy loss is not finite" in cli.run("inspect", "broken").stdout
    study = {"variants": {"a": {"method.name": "pixels"}}, "seeds": 1, "name": "s", "data.per_class": 20}
    fbcc.ablate(study, {"scale.workers": 0, "tracking.enabled": False}, workspace=cli.workspace)
    example = cli.run("inspect", "s", status=2).stderr.rpartition("such as ")[2].strip()
    assert cli.json("inspect", example)["state"] == "complete"


def test_a_few_strays_are_no_confusion():
    images = [ScoredImage(n, 1, label, cluster ^ (n < 2)) for cluster, label in enumerate("ab") for n in range(10)]
    assert find_confusions(group_images(images)) == []


def test_forgetting_is_traced_to_the_task_that_caused_it():
    matrix = [[0.7], [0.9, 0.8], [0.85, 0.8, 0.9], [0.5, 0.81, 0.6, 0.9], [0.45, 0.82, 0.2, 0.9, 0.9]]
    drops = [(drop.task, drop.lost, drop.worst_task, drop.lost_then) for drop in find_drops("known", matrix)]
    assert drops == [pytest.approx((1, 0.45, 4, 0.35)), pytest.approx((3, 0.7, 5, 0.4))]


def test_a_collapse_is_dated_to_the_task_since_which_it_has_lasted():
    by_task = [[0, 50], [50, 0, 50], [0, 1, 99, 50]]
    evaluations = [{"sizes": encode(np.array([range(len(sizes)), sizes]))} for sizes in by_task]
    clusters = _measure_clusters([TaskDone(task, each, {}, 0) for task, each in enumerate(evaluations, 1)], [])
    assert [(cluster.task, cluster.collapsed_in) for cluster in clusters] == [(1, 3), (1, 2), (2, None), (3, None)]
