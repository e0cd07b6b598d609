"""Following a search on real Ray from a browser, in the workspace and in MLflow, up to its champion's page."""

import json
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

import fbcc
from tests.commands import completed, free_port, wait_for
from tests.planted import points

GATE = """
import os, time, fbcc

@fbcc.loss("gate")
def gate(step):
    while step.features.shape[1] == 40 and not os.path.exists({file!r}):
        time.sleep(0.1)
    return 0 * step.features.mean()
"""


def wait_for_text(browser, *words):
    def read_text():
        return browser.execute_script("return document.body?.innerText ?? ''")

    try:
        wait_for(lambda: all(word in read_text() for word in words), seconds=120, pause=0.3)
    except AssertionError:
        pytest.fail(f"{words} are not all in:\n{read_text()}")
    return read_text()


def set_width(browser, width):
    metrics = {"width": width, "height": 720, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


@pytest.fixture
def servers():
    started = []
    yield started
    for process in started:
        process.terminate()
        process.communicate(timeout=60)


def test_a_search_is_followed_from_its_trials_to_its_champion(cli, browser, shared_ray, servers, tmp_path):
    """One trial fails, and one waits at a gate until the pages have been read."""
    cli.env |= shared_ray
    kinds = list(range(4))
    np.savez(tmp_path / "dots.npz", embeddings=points(kinds, 60), labels=np.repeat(kinds, 60))
    (tmp_path / "gate.py").write_text(GATE.format(file=str(tmp_path / "open")))
    (tmp_path / "mine.yaml").write_text(f"""
        base: features
        plugins: [gate.py]
        data: {{path: {tmp_path}/dots.npz, tasks: 2}}
        teacher.width: 32
        train.epochs: 1
        method.weights.gate: 1
        sampler: grid
        select: {{top: 1, seeds: 2, rounds: 1, floor: false}}
        space:
          kind: [{{train.batch_size: 40}}, {{method.weights.entropy: 1e39}}]
    """)
    search, page = (
        cli.start("tune", tmp_path / "mine.yaml", "name=s", "--json"),
        cli.workspace / "searches/s/report.html",
    )
    servers.append(search)
    wait_for(page.exists, search)
    browser.get(page.as_uri())
    under_way = ("Stage: trying settings", "Trials: 2 of 3 done", "Best so far: trial-000")
    wait_for_text(browser, *under_way, "Time left: about", "the entropy loss is not finite", "Each trial in turn")
    workspace_tab = browser.current_window_handle

    servers.append(cli.start("ui", "--port", free_port()))
    browser.switch_to.new_window("tab")
    set_width(browser, 1280)
    browser.get(servers[-1].stdout.readline().split()[1])
    table = wait_for_text(browser, *under_way, "mine on dots.npz", "1 matching run")
    assert "trial-001" not in table and "trial-002" not in table
    browser.find_element(By.LINK_TEXT, "Open the report").click()
    browser.switch_to.frame(wait_for(lambda: browser.find_elements(By.TAG_NAME, "iframe"), seconds=120)[0])
    wait_for_text(browser, *under_way)

    (tmp_path / "open").touch()
    verdict = json.loads(completed(servers.pop(0)).stdout)["best"]["sentence"]
    wait_for_text(browser, verdict)
    browser.switch_to.default_content()
    wait_for_text(browser, verdict)
    browser.get(f"{browser.current_url.partition('#')[0]}#/models/mine/versions/1")
    champion = wait_for_text(browser, "The winner of the search s, on the data in dots.npz")
    assert "A list of embeddings: each 16 numbers" in browser.page_source and "A list of images" not in champion
    browser.close()

    browser.switch_to.window(workspace_tab)
    wait_for_text(browser, verdict)
    set_width(browser, 360)
    cell = browser.find_element(By.XPATH, "//tr[th='base preset']/td[1]")
    assert browser.find_element(By.CSS_SELECTOR, "thead th:nth-child(2)").text == "on reserved images"
    assert cell.rect["x"] + cell.rect["width"] <= 360


@pytest.mark.slow
def test_a_tuned_study_is_read_in_its_report_and_in_mlflow(cli, browser, servers):
    sizes = {"method.name": "pixels", "search": {"space": {"data.size": [8, 6]}}}
    study = {"variants": {"tuned": sizes, "coarse": {"method.name": "pixels", "data.size": 4}}, "seeds": 2, "name": "s"}
    study |= {"tuning": {"select": {"top": 1, "seeds": 2, "rounds": 1, "floor": False}}, "metrics": ["global"]}
    quick = {"data.per_class": 40, "data.tasks": [2, 2], "scale.workers": 0, "scoring.spectral": False}
    result = fbcc.ablate(study, quick, workspace=cli.workspace)
    browser.get(Path(result["report"]).as_uri())
    browser.find_element(By.LINK_TEXT, "tuned").click()
    assert "Every trial" in wait_for_text(browser, "s.tuned")

    servers.append(cli.start("ui", "s", "--port", free_port()))
    set_width(browser, 1280)
    browser.get(servers[0].stdout.readline().split()[1])
    wait_for_text(browser, result["outcome"][0], "coarse", "verdict.global/acc")
    verdict = browser.find_element(By.XPATH, "//*[@role='columnheader'][contains(., 'verdict.global/acc')]").rect
    assert verdict["x"] + verdict["width"] <= 1280

    box = browser.find_element(By.CSS_SELECTOR, "[data-testid=search-box]")
    box.send_keys(Keys.END, " and tags.variant = 'coarse'", Keys.ENTER)
    wait_for_text(browser, "1 matching run")
    browser.refresh()
    wait_for_text(browser, "1 matching run", "verdict.global/acc")
    assert "coarse" in browser.find_element(By.CSS_SELECTOR, "[data-testid=search-box]").get_attribute("value")

    browser.get(f"{browser.current_url.partition('#')[0]}#/models/study.tuned/versions/1")
    wait_for_text(browser, "The winner of the search s.tuned, on the data set digits")
    assert "A list of images" in browser.page_source


def test_finished_work_that_grows_and_is_stopped_keeps_its_report(tmp_path, monkeypatch):
    study = {"variants": {"a": {"method.name": "pixels"}}, "data.per_class": 20, "name": "s"}
    quick = {"scale.workers": 0, "tracking.enabled": False, "scoring.spectral": False}
    page = Path(fbcc.ablate(study, quick | {"seeds": 1}, workspace=tmp_path)["report"])
    finished, earlier = page.read_text(), page.with_name("earlier-report.html")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    for _ in range(2):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("fbcc.experiments.runner.Runner.submit", interrupt)
            fbcc.ablate(study, quick | {"seeds": 2}, workspace=tmp_path)
    assert earlier.read_text() == finished and earlier.name in page.read_text()
    assert "The study s: stopped" in page.read_text() and "reload" not in page.read_text()
    fbcc.ablate(study, quick | {"seeds": 2}, workspace=tmp_path)
    assert not earlier.exists()
