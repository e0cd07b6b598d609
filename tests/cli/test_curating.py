"""From a folder of pictures to a shipped model, as the manual's example goes."""

import csv
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import mlflow.pyfunc
import pytest
from selenium.webdriver import ActionChains, Keys

from fbcc import ContinualClusterer
from tests.commands import wait_for
from tests.planted import picture, write_pictures
from tests.support import as_words, frozen_teacher

PIXELS = ["--preset", "digits", "method.name=pixels"]
ODD = '</script><b>"猫" & ../x'


def select(browser, selector):
    return browser.find_elements("css selector", selector)


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
def test_edits_in_the_gallery_reach_the_model_its_folders_and_the_registry(
    cli, browser, tmp_path, monkeypatch, weights_file
):
    def fbcc(*words):
        return cli.json(*words, cwd=tmp_path)

    write_pictures(tmp_path / "my #photos?", [0, 1, 2], 20)
    write_pictures(tmp_path / "my #photos?", [6], 2)
    teacher = [*as_words(frozen_teacher(weights_file)), "data.size=24"]
    fbcc("learn", "m", "my #photos?", "--clusters", 3, *teacher, "--gallery", "pages/m.html")
    a, b, c = ContinualClusterer.load(tmp_path / "m").predict([picture(kind, 90) for kind in range(3)]).tolist()
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    browser.get((tmp_path / "pages/m.html").as_uri())
    for more in select(browser, ".more:not([hidden])"):
        more.send_keys(Keys.ENTER)
    links = [Path(unquote(urlparse(each.get_attribute("href")).path)) for each in select(browser, "figure a")]
    assert sorted(links) == sorted((tmp_path / "my #photos?").iterdir())

    select(browser, f"#cluster-{b} .name input")[0].send_keys(ODD, Keys.TAB)
    assert browser.switch_to.active_element == select(browser, f"#cluster-{b} .merge input")[0]
    select(browser, f"#cluster-{a} .merge input")[0].send_keys(f"cluster {c}", Keys.ENTER)
    select(browser, "#undo")[0].send_keys(Keys.ENTER)
    select(browser, f"#cluster-{a} .merge input")[0].send_keys(ODD, Keys.ENTER)
    for more in select(browser, ".more:not([hidden])"):
        more.send_keys(Keys.ENTER)
    for box in select(browser, 'figure:has([alt^="6-"]) input'):
        box.send_keys(Keys.SPACE)
    ActionChains(browser).send_keys(Keys.ENTER, "odd ones", Keys.ENTER).perform()
    assert {ODD, "odd ones"} <= {each.text for each in select(browser, "h2 span")} and not select(browser, "b")
    select(browser, "#save")[0].send_keys(Keys.ENTER)
    wait_for((tmp_path / "fbcc-edits.json").exists, seconds=60)
    assert not browser.get_log("browser")

    curated = fbcc("model", "apply", "m", "fbcc-edits.json")["clusters"]
    assert {each["cluster"]: each["name"] for each in curated} == {a: ODD, c: None, 3: "odd ones"}
    shutil.rmtree(tmp_path / "my #photos?")
    write_pictures(tmp_path / "later", [3], 20)
    assert fbcc("learn", "m", "later", "--clusters", 1)["clusters"] == [4]
    assert fbcc("model", "undo", "m")["clusters"] == curated

    for name, kinds in {"stripes": [0, 1], "Odd Ones": [6]}.items():
        write_pictures(tmp_path / "new" / name, kinds, 5, first_seed=100)
    write_pictures(tmp_path / "new" / "other", [3], 5)
    fbcc("predict", "m", "new", "--sort-into", "sorted", "--out", "found.csv")
    rows = list(csv.DictReader((tmp_path / "found.csv").read_text().splitlines()))
    assert list(rows[0])[-1] == "name" and [row["name"] for row in rows if "stripes" in row["path"]] == [ODD] * 10
    folders = {link.resolve(): link.parent.name for link in (tmp_path / "sorted").glob("*/*")}
    for row in rows:
        name = {ODD: "__script__b__猫_ & .._x"}.get(row["name"], row["name"])
        assert folders[tmp_path / row["path"]] == ("unfamiliar" if row["unfamiliar"] == "True" else name)
    assert "unfamiliar" in folders.values() and len(set(folders.values())) > 1
    shutil.rmtree(tmp_path / "new/other")
    scores = fbcc("model", "evaluate", "m", "new")
    assert (scores["images"], scores["acc"], scores["named_right"]) == (15, 1, pytest.approx(1 / 3))

    assert fbcc("model", "register", "m")["uri"] == "models:/m@champion"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{cli.workspace}/mlflow.db")
    served = mlflow.pyfunc.load_model(cli.mlflow.get_model_version_by_alias("m", "champion").source)
    assert served.predict([picture(1, 200)])["name"].tolist() == [ODD]
    assert "registered by hand" in cli.run("best", "m", status=2).stderr


def test_the_commands_that_change_a_model_and_those_that_must_not(cli, tmp_path):
    model, images = tmp_path / "m", write_pictures(tmp_path / "a", [0, 1, 2])
    ContinualClusterer(3, "digits", {"method.name": "pixels"}).fit(images).save(model)
    (tmp_path / "fixes.csv").write_text("path,name\na/0-000.png,'=one\n")
    for words in (["name", 2, "planes"], ["merge", 0, "planes"], ["drop", 1], ["correct", tmp_path / "fixes.csv"]):
        cli.run("model", words[0], model, *words[1:])
    assert [(each["cluster"], each["name"]) for each in cli.json("model", "info", model)["clusters"]] == [
        (0, "planes"),
        (3, "=one"),
    ]

    (model / "model.json").rename(tmp_path / "model.json")
    before = {path: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}
    assert "weights but no model.json" in cli.run("learn", model, images, *PIXELS, status=2).stderr
    assert "0-000.png exists" in cli.run("predict", model, images, "--out", images / "0-000.png", status=2).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}
