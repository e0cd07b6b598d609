import pytest
from fbcc.roots.ablations import loading

from fbcc.config.reading import parse_overrides
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from tests.support import TINY


@pytest.fixture
def load(tmp_path):
    """A study by its name, or from the text of its file."""

    def load(source, *words):
        if "\n" in source:
            (tmp_path / "study.yaml").write_text(source)
            source = str(tmp_path / "study.yaml")
        small = [word for word in TINY if not word.startswith(("data.tasks", "scoring."))]
        (study,) = loading.load(source, parse_overrides([*small, *words]), Streams(Workspace(tmp_path)))
        return study

    return load
