import pytest

from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    """One for all these tests, because MLflow takes seconds to make a database."""
    return Store.for_workspace(Workspace(tmp_path_factory.mktemp("workspace")))
