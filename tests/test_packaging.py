"""What a wheel holds, and that it, an editable install and a bare checkout all give the same package."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fbcc
from tests.forks import ROOT

IN_A_WHEEL = {"fbcc": "fbcc", "tune": "fbcc/roots/tune", "ablations": "fbcc/roots/ablations"}
REPORT = """
import json, site, sys
site.addsitedir(sys.argv[1])
import fbcc.roots.ablations, fbcc.roots.tune
from fbcc.basics.version import code_version
paths = {name: list(sys.modules[name].__path__) for name in ("fbcc.roots", "fbcc.roots.tune", "fbcc.roots.ablations")}
print(json.dumps(paths | {"version": code_version()}))
"""


def copy_of_checkout(target):
    for name in IN_A_WHEEL:
        shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, target)
    return target


def install(checkout, hook, target):
    """Builds a wheel by one of the build backend's hooks, and unpacks it as an installer would."""
    program = f"import sys, setuptools.build_meta as backend; backend.{hook}(sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, target], cwd=checkout, check=True)
    (wheel,) = target.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(target)
    wheel.unlink()
    return target


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return copy_of_checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture(scope="module")
def installed(checkout, tmp_path_factory):
    return install(checkout, "build_wheel", tmp_path_factory.mktemp("site-packages"))


@pytest.fixture
def imported_from(tmp_path):
    """Reports on the fbcc in a folder. It runs among a user's files of the same names, and sees no other install."""
    project = tmp_path / "project"
    project.mkdir()
    for name in ("tune", "ablations"):
        (project / f"{name}.py").write_text("raise SystemExit('shadowed')")

    def report(folder):
        command = [sys.executable, "-S", "-B", "-c", REPORT, folder]
        return json.loads(subprocess.check_output(command, cwd=project, env=os.environ | {"PYTHONPATH": ""}))

    return report


def test_a_wheel_holds_every_file_under_the_one_name_fbcc(checkout, installed):
    assert {path.name for path in installed.iterdir()} == {"fbcc", f"fbcc-{fbcc.__version__}.dist-info"}
    expected = {Path(place, file) for name, place in IN_A_WHEEL.items() for file in files_in(checkout / name)}
    assert {"fbcc" / file for file in files_in(installed / "fbcc")} == expected


def test_a_wheel_imports_only_from_its_own_folder_and_has_its_checkouts_version(checkout, installed, imported_from):
    assert imported_from(installed) == {
        "fbcc.roots": [str(installed / "fbcc/roots")],
        "fbcc.roots.tune": [str(installed / "fbcc/roots/tune")],
        "fbcc.roots.ablations": [str(installed / "fbcc/roots/ablations")],
        "version": imported_from(checkout)["version"],
    }


def test_a_copy_without_the_root_packages_does_not_take_site_packages_for_a_checkout(checkout, tmp_path):
    shutil.copytree(checkout / "fbcc", tmp_path / "fbcc")
    program = "import fbcc.roots; print(*fbcc.roots.__path__)"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.strip() == str(tmp_path / "fbcc/roots")


def test_an_editable_install_and_a_bare_checkout_import_the_root_packages(checkout, imported_from, tmp_path):
    editable = install(checkout, "build_editable", tmp_path / "site-packages")
    report = imported_from(checkout)
    assert report["fbcc.roots.tune"] == [str(checkout / "tune")]
    assert report["fbcc.roots.ablations"] == [str(checkout / "ablations")]
    assert imported_from(editable) == report


@pytest.mark.parametrize("package", IN_A_WHEEL)
def test_an_edit_in_any_package_changes_the_codes_version(package, checkout, imported_from, tmp_path):
    edited = copy_of_checkout(tmp_path / "edited")
    with (edited / package / "__init__.py").open("a") as source:
        source.write("# An edit.\n")
    assert imported_from(edited)["version"] != imported_from(checkout)["version"]
