"""The gallery in a real browser, down to what its edits do to the model."""

import json
import shutil
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

from fbcc import BadInput, ContinualClusterer
from fbcc.data.images import s3
from fbcc.data.images.finding import find_images
from fbcc.model.prediction import Prediction
from fbcc.photos import gallery
from tests.commands import wait_for
from tests.planted import picture, write_pictures
from tests.support import frozen_teacher

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


class Page:
    """Three kinds of 20 pictures, which are clusters `a`, `b` and `c`. The first two of kind 0 are doubtful."""

    def __init__(self, browser, home):
        self.browser, self.home, self.downloads = browser, home, home.parent / "downloads"
        write_pictures(home / "my #photos?", [0, 1, 2], 20)
        self.model = ContinualClusterer(3, "digits", {"method.name": "pixels"}).fit(home / "my #photos?")
        self.a, self.b, self.c = self.model.predict([picture(kind, 90) for kind in range(3)]).tolist()
        browser.execute_cdp_cmd(
            "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(self.downloads)}
        )

    def open(self, source="my #photos?"):
        files = find_images(self.home / source)
        predictions = [
            Prediction(1, cluster, 0.6 if row < 2 else 0.95, 0.5, False, self.b)
            for row, cluster in enumerate(self.model.predict(files).tolist())
        ]
        file, pictures = self.home / "page.html", list(zip(files, predictions, strict=True))
        file.write_bytes(
            gallery.render_page("all", pictures, self.model.model_, self.home / "m", file, were_learned=True)
        )
        self.browser.get(file.as_uri())
        return self

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def __getitem__(self, selector):
        (only,) = self.all(selector)
        return only

    def texts(self, selector):
        return [element.text for element in self.all(selector)]

    def tick(self, *names):
        for name in names:
            self[f'figure:has([alt="{name}.png"]) input'].send_keys(Keys.SPACE)

    def move(self, name, to):
        self.tick(name)
        self["#destination"].send_keys(to, Keys.ENTER)

    def rename(self, key, name):
        self[f"#name-{key}"].send_keys(Keys.CONTROL, "a", Keys.NULL, name, Keys.ENTER)

    def save(self, press=None):
        """Each file is put aside, as the next would get another name."""
        (press or self["#save"].click)()
        wait_for((self.downloads / "fbcc-edits.json").exists, seconds=60)
        assert not self.browser.get_log("browser")
        return (self.downloads / "fbcc-edits.json").rename(
            self.downloads / f"{len(list(self.downloads.iterdir()))}.json"
        )

    def sizes(self):
        return {cluster["name"] or cluster["cluster"]: cluster["images"] for cluster in self.model.info()["clusters"]}


@pytest.fixture
def page(browser, tmp_path):
    return Page(browser, tmp_path / "home")


def test_later_saves_add_only_what_is_new_and_repeats_add_nothing(page):
    model = page.open().model
    page[f"#merge-{page.a}"].send_keys(f"cluster {page.b}", Keys.ENTER)
    page.move("2-003", "odd")
    first = page.save()
    model.apply(first)
    assert page.sizes() == {page.a: 40, page.c: 19, "odd": 1}

    page.rename(page.a, "stripes")
    page.move("2-004", "odd")
    second = page.save()
    model.name("odd", "strange").apply(second)
    assert page.sizes() == {"stripes": 40, page.c: 18, "strange": 2}
    before = model.info()
    assert model.apply(second).apply(first).info() == before

    page.rename(page.a, "bars")
    with pytest.raises(BadInput, match="since been renamed 'lines', and the file calls it 'bars'"):
        model.name("stripes", "lines").apply(page.save())


def test_edits_survive_moving_the_page_with_its_photos_and_losing_one(page, caplog):
    page.open().move("2-003", "odd")
    page.move("2-004", "odd")
    page.rename(page.a, "stripes")
    before_moving = page.save()
    moved = page.home.rename(page.home.with_name("elsewhere"))
    page.browser.get((moved / "page.html").as_uri())
    page.move("2-005", "odd")
    after_moving = page.save()
    (moved / "my #photos?/2-004.png").unlink()

    page.model.apply(shutil.copy(before_moving, moved))
    assert page.sizes() == {"stripes": 20, page.b: 20, page.c: 19, "odd": 1} and "2-004.png" in caplog.text
    page.model.apply(after_moving)
    assert page.sizes()["odd"] == 2


def test_a_reload_keeps_edits_ticks_and_typing_and_saving_takes_them_in(page):
    page.open().rename(page.b, "done")
    page.tick("2-003", "2-004")
    page["#destination"].send_keys("odd")
    page[f"#name-{page.a}"].send_keys("half a na")
    page.browser.refresh()
    assert page[f"#name-{page.a}"].get_property("value") == "half a na" and len(page.all("figure :checked")) == 2
    page.model.apply(page.save())
    assert page.sizes() == {"half a na": 20, "done": 20, page.c: 18, "odd": 2}


def test_a_name_means_what_it_means_to_the_model(page):
    page.model.name(page.a, "Straße")
    page.open()
    for name, destination in {"2-003": "1", "2-004": "2024", "2-005": "STRASSE", "2-006": "Unfamiliar"}.items():
        page.move(name, destination)
    assert "kept for pictures that are in no cluster" in page["#status"].text
    page["#destination"].send_keys(Keys.CONTROL, "a", Keys.NULL, "1", Keys.ENTER)
    page.model.apply(page.save())
    assert page.sizes() == {"Straße": 21, page.b: 20, page.c: 16, "1": 2, "2024": 1}


def test_renaming_to_a_name_made_in_the_page_keeps_that_name(page):
    page.model.name(page.a, "old")
    page.open().move("2-003", "new")
    page.rename(page.a, "new")
    page.browser.switch_to.alert.accept()
    page.model.apply(page.save())
    assert page.model.names_[page.a] == "new" and page.sizes() == {"new": 21, page.b: 20, page.c: 19}


def test_the_first_click_after_typing_a_name_counts(page):
    page.open()[f"#name-{page.a}"].send_keys("a name that is long enough to take several lines " * 4)
    page['figure:has([alt="0-003.png"]) input'].click()
    assert len(page.all("figure :checked")) == 1
    page[f"#name-{page.b}"].send_keys("second")
    page[f'#index [href="#cluster-{page.c}"]'].click()
    assert page.browser.current_url.endswith(f"#cluster-{page.c}")
    page[f"#name-{page.c}"].send_keys("third")
    assert {"second", "third"} < set(page.model.apply(page.save()).names_.values())


def test_the_doubtful_filter_shows_and_moves_only_doubtful_pictures(page):
    page.open().tick("1-003")
    page["#only-doubtful"].click()
    assert page.texts("h2 span") == [f"cluster {page.a}"] and not page["#move"].is_displayed()
    page.tick("0-000")
    assert page["#ticked"].text == "Move 1 picture to"
    page["#destination"].send_keys("odd", Keys.ENTER)
    page.model.apply(page.save())
    assert page.sizes() == {page.a: 19, page.b: 20, page.c: 20, "odd": 1}


def test_saving_is_one_key_away(page):
    page.open()
    ActionChains(page.browser).send_keys(Keys.TAB, Keys.TAB).perform()
    assert page.browser.switch_to.active_element == page["#save"]
    field = page[f"#name-{page.a}"]
    assert page.model.apply(page.save(lambda: field.send_keys("typed", Keys.CONTROL, "s"))).names_[page.a] == "typed"


def test_pictures_from_an_archive_have_no_link_and_can_be_moved(page):
    shutil.make_archive(page.home / "photos", "zip", page.home / "my #photos?")
    page.open("photos.zip").move("2-003", "odd")
    assert page.all("figure a") and not page.all("figure a[href]")
    page.model.apply(page.save())
    assert page.sizes()["odd"] == 1


def test_a_large_gallery_loads_the_rest_from_files_and_fits_the_smallest_phone(page, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_THUMBNAILS", 6)
    phone = {"width": 320, "height": 6000, "deviceScaleFactor": 1, "mobile": True}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    page.model.name(page.b, "x" * 150)
    page.open()
    script = page.browser.execute_script
    wait_for(lambda: script("return [...document.images].every(image => image.naturalWidth)"), seconds=30)
    assert len(page.all('figure img[src^="data:"]')) == 6 and len(page.all("figure")) == 48
    assert script("return document.documentElement.scrollWidth") <= 320

    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone | {"height": 568})
    for more in page.all(".more:not([hidden])"):
        more.send_keys(Keys.ENTER)
    page.tick("0-003")
    script("scrollTo(0, 1e6)")
    last, footer = (
        script("return arguments[0].getBoundingClientRect()", page.all(tag)[-1]) for tag in ("figcaption", "footer")
    )
    assert 0 < last["bottom"] <= footer["top"] and footer["bottom"] <= 569
    page["#only-doubtful"].send_keys(Keys.SPACE)
    assert page.texts(".verdict") == ["60%, or " + "x" * 150] * 2


def test_a_page_holds_no_absolute_path(cli, tmp_path):
    home = tmp_path / "private"
    photos = write_pictures(home / "photos", [0, 1])
    cli.run("learn", home / "m", photos, "--preset", "digits", "method.name=pixels", "--gallery", home / "learned.html")
    cli.run("predict", home / "m", photos, "--gallery", home / "predicted.html")
    for name in ("learned.html", "predicted.html"):
        assert "0-000.png" in (home / name).read_text() and "private" not in (home / name).read_text()


def test_pictures_that_a_browser_cannot_fetch_always_get_thumbnails(tmp_path, monkeypatch):
    files = sorted(write_pictures(tmp_path / "photos", [0, 1], 3).iterdir())
    model = ContinualClusterer(2, "digits", {"method.name": "kmeans"}).fit(files).model_
    monkeypatch.setattr(gallery, "MAX_THUMBNAILS", 0)
    monkeypatch.setattr(s3, "open_object", lambda image: files[0].open("rb"))
    pictures = [(path, Prediction(1, 0, 0.9, None, None)) for path in (files[0], s3.parse_path("s3://bucket/a.png"))]
    content = gallery.render_page("all", pictures, model, Path("m"), tmp_path / "page.html")
    assert content.count(b'"/9j/') == 1 and b"cannot tell whether a picture is unfamiliar" in content


def test_a_cluster_is_split_once_however_often_the_edits_are_applied(browser, tmp_path, weights_file):
    page = Page(browser, tmp_path / "home").open()
    assert not any(form.is_displayed() for form in page.all(".split")), "this model has no memory"
    settings = frozen_teacher(weights_file) | {"data.size": 24}
    page.model = ContinualClusterer(1, settings=settings).fit(page.home / "my #photos?")
    page.b = None
    page.open().rename(0, "all")
    page[".split input"].send_keys(Keys.CONTROL, "a", Keys.NULL, "3", Keys.ENTER)
    assert page[".split-note"].is_displayed() and page.texts(".split button") == ["Keep whole"]
    first = page.save()
    page.model.apply(first).apply(first)
    assert page.sizes() == {"all": 20, 1: 20, 2: 20}

    page[".split button"].click()
    with pytest.raises(BadInput, match="an earlier save split cluster 0 in 3"):
        page.model.apply(page.save())


@pytest.fixture
def with_memory(page, weights_file):
    """Kinds 0 and 1 share cluster 0, which can be split. Kind 2 is cluster 1."""
    files = find_images(page.home / "my #photos?")
    page.model = ContinualClusterer(1, settings=frozen_teacher(weights_file) | {"data.size": 24})
    page.model.fit(files[:40]).partial_fit(files[40:])
    page.b = None
    return page.open()


def test_unfamiliar_pictures_do_not_hide_the_doubtful_ones(page):
    files, file = find_images(page.home / "my #photos?"), page.home / "page.html"
    confidences = [0.48] + [0.3] * 20 + [0.95] * 39
    predictions = [Prediction(1, page.a, each, 0.5, each == 0.3, page.b) for each in confidences]
    file.write_bytes(
        gallery.render_page("all", list(zip(files, predictions, strict=True)), page.model.model_, file, file)
    )
    page.browser.get(file.as_uri())
    page["#only-doubtful"].click()
    assert page.texts(".verdict") == [f"48%, or cluster {page.b}"]


def test_a_merge_that_was_only_typed_is_not_saved_and_blocks_nothing(page):
    page.open().rename(page.a, "stripes")
    page[f"#merge-{page.b}"].send_keys("stripes")
    page[f"#merge-{page.c}"].send_keys("no such cluster")
    page["#only-doubtful"].click()
    assert page.model.apply(page.save()).names_ == {page.a: "stripes", page.b: None, page.c: None}


def test_typing_a_destination_does_not_scroll(page):
    page.browser.set_window_size(900, 500)
    page.open().tick("0-003")
    before = page.browser.execute_script("return scrollY")
    ActionChains(page.browser).send_keys(Keys.ENTER, *"a long name").perform()
    assert page["#destination"].get_property("value") == "a long name"
    assert page.browser.execute_script("return scrollY") == before


def test_a_gallery_that_is_written_again_keeps_what_was_not_applied(page):
    page.open().move("2-003", "odd")
    applied = page.save()
    page.move("2-004", "odd")
    page.rename(page.a, "stripes")
    page.rename(page.b, "dropped")
    page.tick("0-005")
    page.model.apply(applied).drop(page.b)
    page.open()
    assert "1 edit of the earlier gallery cannot" in page["#status"].text and len(page.all("figure :checked")) == 1
    page.model.apply(page.save())
    assert page.sizes() == {"stripes": 20, page.c: 18, "odd": 2}


def test_a_planned_split_outlasts_a_reload_a_double_click_and_a_refused_merge(with_memory):
    page = with_memory
    page["#pieces-0"].send_keys(Keys.CONTROL, "a", Keys.NULL, "3")
    page.browser.refresh()
    assert page["#pieces-0"].get_property("value") == "3"
    ActionChains(page.browser).double_click(page["#cluster-0 .split button"]).perform()
    page["#merge-1"].send_keys("cluster 0", Keys.ENTER)
    assert "cluster 0 was to be split" in page.browser.switch_to.alert.text
    page.browser.switch_to.alert.dismiss()
    assert len(page.model.apply(page.save()).names_) == 4


def test_a_moved_picture_joins_the_piece_that_it_is_like_and_two_pages_split_once(with_memory):
    page = with_memory
    page["#cluster-0 .split button"].click()
    first = page.save()
    second = first.with_name("other page.json")
    second.write_text(json.dumps(json.loads(first.read_text()) | {"draft": "another"}))
    assert len(page.model.apply(first).apply(second).names_) == 3

    files = find_images(page.home / "my #photos?")
    page.model.undo().correct([files[3], files[23]], [1, 1])
    page.open().tick("0-003")
    page.move("1-003", "cluster 0")
    page.model.apply(page.save())
    found = page.model.predict(files)
    assert len(set(found[:20])) == len(set(found[20:40])) == 1 and found[3] != found[23]


def test_undo_in_the_page_takes_an_applied_move_back(page):
    before = page.sizes()
    page.open().move("2-003", "odd")
    page.model.apply(page.save())
    page["#undo"].click()
    page.model.apply(page.save())
    assert page.sizes() == before and page.model.predict(page.home / "my #photos?/2-003.png") == [page.c]
