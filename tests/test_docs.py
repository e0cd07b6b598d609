import re
import runpy

import pytest
from fbcc.roots.ablations import loading as studies
from fbcc.roots.tune import loading as searches

from fbcc.config import schema
from fbcc.config.layers import load_preset
from fbcc.runs.config import Config, make_config
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from tests.forks import ROOT
from tests.support import on_rows

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]


def test_the_settings_page_is_current(capsys):
    runpy.run_path(str(ROOT / "docs/settings.py"))
    assert capsys.readouterr().out == (ROOT / "docs/settings.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_documented_settings_and_links_exist(page):
    known = [*schema.fields(Config), *schema.fields(searches.SearchSettings)]
    text = page.read_text()
    sections = "|".join({name.split(".")[0] for name in known if "." in name})
    for key in re.findall(rf"\b(?:{sections})\.[a-z_.]*[a-z]", text):
        assert key.endswith((".md", ".py", ".json", ".fingerprint", ".spread")) or any(
            f"{name}.".startswith(f"{key}.") for name in known
        )
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            assert f"# {heading.replace('-', ' ')}\n" in linked.read_text().lower().replace("-", " ").replace("'", "")


def test_the_example_files_load(tmp_path):
    def example(page, place=1):
        block = (ROOT / "docs" / page).read_text().split("```yaml")[place].split("```")[0]
        (tmp_path / "example.yaml").write_text(block)
        return str(tmp_path / "example.yaml")

    streams = Streams(Workspace(tmp_path))
    assert make_config(load_preset(example("training.md"))).method.students == 2
    assert len(searches.load(example("experiments.md"), {}, streams).space.dimensions) == 5
    (study,) = studies.load(example("experiments.md", 2), {"base": "digits"}, streams)
    assert len(study.variants) == 8
    rows = on_rows()[1].partition("=")[2]
    columns = studies.load(example("experiments.md", 3), {"datasets.CIFAR-10": rows, "datasets.letters": rows}, streams)
    assert [[variant.name for variant in study.variants] for study in columns] == [["fbcc", "frozen"]] * 2
