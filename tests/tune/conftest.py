import pytest
from fbcc.roots.tune import loading

from fbcc.config.reading import parse_overrides
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from tests.support import TINY


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """A search by its name, or from the text of its file."""
    folder = tmp_path_factory.mktemp("searches")
    streams = Streams(Workspace(folder / "workspace"))

    def load(*words, source="digits"):
        if "\n" in source:
            (folder / "search.yaml").write_text(source)
            source = str(folder / "search.yaml")
        return loading.load(source, parse_overrides([*TINY, "data.tasks=5", *words]), streams)

    return load
