"""A study on real Ray and real MLflow, and the page that `fbcc ui` links to."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.support import TINY, Cli, free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("study")]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "mine.yaml").write_text("""
        method.assignment: heads
        variants:
          whole: {}
          undistilled: {method.weights.distillation: 0}
          diverging: {method.weights.entropy: 1e39}
    """)
    cli, words = Cli(folder / "workspace"), ["ablate", folder / "mine.yaml", *TINY, "name=s"]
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


@pytest.fixture
def browser():
    chromium, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = [
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
        "window-size=1500,950",
    ]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *(["no-sandbox"] if os.geteuid() == 0 else [])]
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_the_ui_link_shows_the_variants_and_compares_two(study, browser):
    server = study[0].start("ui", "--port", free_port())
    try:
        browser.get(server.stdout.readline().split()[1])

        def find(xpath):
            return WebDriverWait(browser, 90).until(lambda page: page.find_element(By.XPATH, xpath))

        def click(xpath):
            browser.execute_script("arguments[0].click()", find(xpath))

        click("//div[@role='gridcell'][.//a[normalize-space()='s']]//button")
        for name in ("whole", "undistilled"):
            click(f"//div[@role='row'][.//a[normalize-space()='{name}']]//input[@type='checkbox']")
        click("//button[normalize-space()='Compare']")
        find("//*[contains(text(), 'Comparing 2 Runs')]")
        assert {"0.0", "1.0"} <= set(
            find("//tr[.//*[normalize-space()='method.weights.distillation']]").get_attribute("innerText").split()
        )
        find("//*[normalize-space()='known/acc']")
    finally:
        browser.save_screenshot(str(study[0].workspace / "ui.png"))
        server.terminate()
        server.communicate(timeout=60)
    assert server.returncode == 0
