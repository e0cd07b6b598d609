"""What a registered model holds, and where its environment gets fbcc from."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest

from fbcc import ContinualClusterer
from fbcc.model import folder as model_folder
from fbcc.storage.workspace import Workspace
from fbcc.tracking import registry, requirements, served
from fbcc.tracking.store import search_all
from tests.planted import picture

COMMIT = "0123456789abcdef0123456789abcdef01234567"
NOT_REQUIRED = ["faiss", "onnx", "onnxruntime", "optuna", "ray", "s3fs", "upath"]
"""Modules that fbcc uses, and that an environment built for a model lacks."""
IMAGES = [picture(kind, seed) for kind in (0, 1) for seed in range(12)]
EMBEDDINGS = np.repeat(np.eye(2, 5, dtype=np.float32), 12, axis=0) + np.random.default_rng(0).normal(0, 0.05, (24, 5))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    ContinualClusterer(2, "digits", {"train.epochs": 2}).fit(IMAGES).save(folder / "images")
    ContinualClusterer(2, "embeddings").fit(EMBEDDINGS).save(folder / "embeddings")
    return folder


def pretend_installed_from(origin, site_packages, monkeypatch):
    """Writes what pip records beside a package."""
    info = site_packages / "fbcc-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: fbcc\nVersion: 1\n")
    if origin:
        (info / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(requirements, "PACKAGE", site_packages / "fbcc")


def from_git(url, **more):
    return {"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}, **more}


@pytest.mark.parametrize("kind, inputs", [("images", IMAGES), ("embeddings", EMBEDDINGS)])
def test_a_registered_model_answers_as_its_folder_does_and_takes_its_own_example(models, store, kind, inputs):
    registry.register_user_model(Workspace(store.home), kind, model_folder.load(models / kind))
    version = store.client.get_model_version_by_alias(kind, "champion")
    model = mlflow.pyfunc.load_model(version.source)
    assert model.predict(inputs)["cluster"].tolist() == ContinualClusterer.load(models / kind).predict(inputs).tolist()
    answer = model.predict(model.input_example)
    assert len(answer) == 1 and set(model.metadata.signature.outputs.input_names()) <= set(answer)


def test_an_installation_from_git_stores_no_code_no_secret_and_no_project(models, tmp_path, monkeypatch):
    pretend_installed_from(from_git("https://me:secret@example.test/fbcc.git"), tmp_path, monkeypatch)
    for name in ("pyproject.toml", "uv.lock"):
        (tmp_path / name).write_text("# secret")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_UV_AUTO_DETECT", "true")
    served.package_with_environment(model_folder.load(models / "embeddings"), tmp_path / "packaged")

    files = [file for file in (tmp_path / "packaged").rglob("*") if file.is_file()]
    assert not [file for file in files if b"secret" in file.read_bytes() or file.suffix in (".py", ".whl")]
    lines = (tmp_path / "packaged/requirements.txt").read_text().splitlines()
    assert [line for line in lines if "fbcc" in line] == [f"fbcc @ git+https://example.test/fbcc.git@{COMMIT}"]


@pytest.mark.parametrize(
    "origin, expected",
    [
        (from_git("https://token@example.test:8443/a?key=1"), f"fbcc @ git+https://example.test:8443/a@{COMMIT}"),
        (from_git("ssh://git:secret@example.test/a"), f"fbcc @ git+ssh://git@example.test/a@{COMMIT}"),
        (from_git("file:///srv/a", subdirectory="b"), f"fbcc @ git+file:///srv/a@{COMMIT}#subdirectory=b"),
        ({"url": "file:///home/me/fbcc", "dir_info": {"editable": True}}, requirements.WHEEL),
        ({"url": "file:///home/me/fbcc.whl", "archive_info": {}}, requirements.WHEEL),
        (None, requirements.WHEEL),
    ],
)
def test_fbcc_is_never_left_for_an_index_to_find(tmp_path, monkeypatch, origin, expected):
    pretend_installed_from(origin, tmp_path, monkeypatch)
    assert [line for line in requirements.pin_requirements() if "fbcc" in line] == [expected]


@pytest.mark.slow
def test_the_copy_stored_from_a_checkout_installs_and_loads_the_model(models, tmp_path):
    packaged, site = tmp_path / "packaged", tmp_path / "site"
    served.package_with_environment(model_folder.load(models / "images"), packaged)
    (wheel,) = [line for line in (packaged / "requirements.txt").read_text().splitlines() if "fbcc" in line]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--no-index", "--no-compile", "--target", site, wheel], cwd=packaged, check=True)

    program = f"""
import sys
sys.modules.update(dict.fromkeys({NOT_REQUIRED}))
import fbcc, mlflow.pyfunc
model = mlflow.pyfunc.load_model({str(packaged)!r})
assert len(model.predict(model.input_example)) == 1
print(fbcc.__file__)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=site, stdout=subprocess.PIPE, text=True, check=True)
    assert Path(done.stdout.strip()).is_relative_to(site)


def test_a_run_that_is_registered_under_a_second_name_is_the_champion_there(models, store):
    ours, theirs = (store.create_run("twice", name, {}).info.run_id for name in ("ours", "theirs"))
    store.client.create_registered_model("second")
    store.client.create_model_version("second", store.client.get_run(theirs).info.artifact_uri, theirs)
    for name in ("first", "second"):
        registry.register(store, name, model_folder.load(models / "embeddings"), ours, "", {})
    assert store.client.get_model_version_by_alias("second", "champion").run_id == ours


def test_a_listing_goes_on_past_its_first_page(store):
    names = {f"page {number}" for number in range(5)}
    for name in names:
        store.ensure_experiment(name)
    assert names <= {each.name for each in search_all(partial(store.client.search_experiments, max_results=2))}
