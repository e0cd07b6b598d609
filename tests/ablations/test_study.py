"""A study on real Ray and real MLflow, and its report in a browser."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.commands import Cli, free_port, wait_for
from tests.support import TINY


@pytest.fixture(scope="module")
def study(tmp_path_factory, shared_ray):
    folder = tmp_path_factory.mktemp("study")
    (folder / "mine.yaml").write_text("""
        method.assignment: heads
        variants:
          whole: {}
          undistilled: {method.weights.distillation: 0}
          diverging: {method.weights.entropy: 1e39}
    """)
    cli, words = Cli(folder / "workspace"), ["ablate", folder / "mine.yaml", *TINY, "scoring.spectral=false", "name=s"]
    cli.env |= shared_ray
    first = cli.json(*words, "seeds=1", "scale.workers=0")
    return cli, first, cli.run(*words, "seeds=2", "--json")


def test_a_study_extends_skips_finished_cells_and_shows_failed_ones(study):
    cli, first, second = study
    result = json.loads(second.stdout)
    whole, undistilled, diverging = result["variants"]
    assert "2 of 6 runs have already finished" in second.stderr
    assert whole["run_ids"][:1] == first["variants"][0]["run_ids"] and len(undistilled["run_ids"]) == 2
    assert diverging["run_ids"] == [] and "diverging failed on seed 0, 1" in Path(result["report"]).read_text()

    runs = {run.info.run_id: run for run in cli.mlflow_runs()}
    assert Counter((run.data.tags["kind"], run.info.status) for run in runs.values()) == {
        ("study", "FINISHED"): 1,
        ("variant", "FINISHED"): 2,
        ("variant", "FAILED"): 1,
        ("seed", "FINISHED"): 4,
        ("seed", "FAILED"): 2,
    }
    summary, seeds = runs[whole["summary_run_id"]], [runs[run_id] for run_id in whole["run_ids"]]
    assert summary.data.tags["mlflow.parentRunId"] == result["run_id"]
    assert {run.data.tags["mlflow.parentRunId"] for run in seeds} == {summary.info.run_id}
    assert summary.data.metrics["known/acc"] == pytest.approx(sum(run.data.metrics["known/acc"] for run in seeds) / 2)
    assert {each.step for each in cli.mlflow.get_metric_history(summary.info.run_id, "known/acc")} == {3}
    assert summary.info.end_time - summary.info.start_time == round(1000 * summary.data.metrics["seconds"])
    stated = runs[result["run_id"]].data.tags["mlflow.note.content"]
    assert "The best mean is" in stated and "    fbcc ablate " in stated and "seeds=2" in stated


def test_the_status_of_a_study_names_its_best_and_its_failures(study):
    found = study[0].json("status", "s")
    assert (found["state"], found["runs"]) == ("complete", {"total": 6, "complete": 4, "failed": 2})
    means = {
        each["name"]: each["metrics"]["known/acc"]["mean"] or 0 for each in json.loads(study[2].stdout)["variants"]
    }
    assert found["best"]["value"] == pytest.approx(max(means.values())) == means[found["best"]["name"]]
    assert all("the entropy loss is not finite" in each["reason"] for each in found["failures"])


def test_the_report_fits_a_phone_follows_dark_mode_and_takes_the_keyboard(study, browser):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 360, "height": 700, "deviceScaleFactor": 2, "mobile": True}
    )
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    )
    browser.get(Path(study[1]["report"]).as_uri())
    assert browser.execute_script("return document.documentElement.scrollWidth") == 360
    style = "return getComputedStyle(document.body)."
    text, background = (brightness(browser.execute_script(style + name)) for name in ("color", "backgroundColor"))
    assert background < 0.2 and text > 0.7

    stops = []
    for _ in browser.find_elements(By.CSS_SELECTOR, "a, [tabindex]"):
        ActionChains(browser).send_keys(Keys.TAB).perform()
        stops.append(browser.switch_to.active_element.accessible_name)
    assert {table["title"] for table in study[1]["tables"]} <= set(stops)


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / (3 * 255)


def test_variants_have_the_params_and_metrics_that_compare_lines_up(study):
    cli, first, _ = study
    runs = [cli.mlflow.get_run(variant["summary_run_id"]).data for variant in first["variants"][:2]]
    assert [run.params["method.weights.distillation"] for run in runs] == ["1.0", "0.0"]
    assert all("known/acc" in run.metrics for run in runs)


def test_the_report_shows_each_verdict_beside_its_name_on_a_phone_and_every_column_on_a_laptop(study, browser):
    browser.get(Path(study[1]["report"]).as_uri())
    for width, selector in ((360, "td.verdict"), (1280, "td")):
        metrics = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        assert (
            max(cell.rect["x"] + cell.rect["width"] for cell in browser.find_elements(By.CSS_SELECTOR, selector))
            <= width
        )


def test_mlflows_pages_keep_the_scores_and_show_the_report(study, browser):
    """The link relies on a tag that MLflow does not document, so only its real page can check it."""
    cli, first, _ = study
    server = cli.start("ui", "--port", free_port())

    def shows(*words):
        page = browser.find_element(By.TAG_NAME, "body")
        wait_for(lambda: all(word in page.text for word in words), server, seconds=120, pause=0.5)

    try:
        link = server.stdout.readline().split()[1]
        columns = ("whole", "undistilled", "known/acc_margin", "verdict.known/acc", "method.weights.distillation")
        browser.set_window_size(2400, 950)
        browser.get(link)
        shows(*columns)
        assert "seed 0" not in browser.find_element(By.TAG_NAME, "body").text
        browser.refresh()
        shows(*columns)
        browser.find_element(By.LINK_TEXT, "whole").click()
        shows("Means over")
        browser.back()
        shows(*columns)

        browser.get(f"{link.partition('?')[0]}/{first['run_id']}/artifacts/report.html")
        browser.switch_to.frame(wait_for(lambda: browser.find_elements(By.TAG_NAME, "iframe"), server, 120)[0])
        shows("The best mean is", "report.tex")
        assert not browser.find_elements(By.TAG_NAME, "a")
    finally:
        server.terminate()
        server.communicate(timeout=60)
    assert server.returncode == 0


def test_a_study_run_again_with_less_keeps_no_old_verdict(cli, tmp_path):
    def run(weights, seeds):
        (tmp_path / "study.yaml").write_text(f"grid: {{method.weights.entropy: {weights}}}")
        cli.run(
            "ablate", tmp_path / "study.yaml", *TINY, "data.tasks=[2]", "scale.workers=0", "name=s", f"seeds={seeds}"
        )
        return {run.data.tags["variant"]: run.data for run in cli.mlflow_runs() if "variant" in run.data.tags["kind"]}

    before, after = run([1, 2, 3], seeds=2), run([1, 2], seeds=1)
    kept, dropped = "weights.entropy=2", "weights.entropy=3"
    assert (
        before[kept].tags["verdict.known/acc"] == "not distinguishable" and "known/acc_margin" in before[kept].metrics
    )
    assert after[kept].tags["verdict.known/acc"] == "too few seeds" and math.isnan(
        after[kept].metrics["known/acc_margin"]
    )
    assert "verdict.known/acc" in before[dropped].tags.keys() - after[dropped].tags.keys()
