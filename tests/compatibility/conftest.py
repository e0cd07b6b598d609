import shutil
import tarfile
from functools import cache

import pytest

from tests.commands import Cli
from tests.compatibility.releases import fixture_folder, relocate


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """Gives the folder in which a format's archive lies unpacked and unchanged. Tests only read it."""

    @cache
    def unpack(version):
        folder = tmp_path_factory.mktemp(f"format-{version}")
        with tarfile.open(fixture_folder(version) / "workspace.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        return folder

    return unpack


@pytest.fixture
def version():
    """The format of `home`, unless a test is parametrised over it."""
    return 2


@pytest.fixture
def home(version, unpacked, tmp_path, monkeypatch):
    """The working directory: a test's own copy of what a release stored."""
    home = shutil.copytree(unpacked(version), tmp_path / "home")
    relocate(home)
    monkeypatch.chdir(home)
    yield home
    shutil.rmtree(home)


@pytest.fixture
def home_cli(home):
    return Cli(home / "workspace")
