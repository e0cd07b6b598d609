"""Outputs and sorted folders never cost a user a file."""

import os
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbcc import BadInput
from fbcc.storage import outputs, sorting


@given(st.lists(st.text(max_size=200) | st.sampled_from(["..", "a/b", "A_b", "/etc", "Unfamiliar", "CON", "."])))
def test_no_name_leads_outside_or_into_another_clusters_folder(labels):
    names = list(sorting.folder_names(dict(enumerate(labels))).values())
    assert len({name.casefold() for name in [*names, "unfamiliar"]}) == len(labels) + 1
    assert all(name.strip(".") and not {"/", "\\", "\0"} & set(name) and len(name.encode()) < 255 for name in names)


@pytest.mark.parametrize("copy", [False, True])
def test_sorting_keeps_files_of_one_name_apart_and_can_be_repeated(tmp_path, copy):
    files = [tmp_path / camera / "1.jpg" for camera in "ab"]
    for file in [*files, tmp_path / "out/cats/1.jpg"]:
        file.parent.mkdir(parents=True)
        file.write_text(file.parent.name)
    for _ in range(2):
        sorting.sort_into(tmp_path / "out", [(file, "cats") for file in files], copy)
    found = {path.name: (path.read_text(), path.is_symlink()) for path in (tmp_path / "out/cats").iterdir()}
    assert found == {"1.jpg": ("cats", False), "1-2.jpg": ("a", not copy), "1-3.jpg": ("b", not copy)}
    with nullcontext() if copy else pytest.raises(BadInput, match="already holds links"):
        sorting.require_no_links(tmp_path / "out")

    (tmp_path / "out/dogs").symlink_to(tmp_path / "a")
    with pytest.raises(BadInput, match="in the way"):
        sorting.sort_into(tmp_path / "out", [(files[1], "dogs")], copy)
    with pytest.raises(BadInput, match="read twice"):
        sorting.require_apart(tmp_path / "out/dogs/sorted", [tmp_path / "a"])


def test_an_output_replaces_only_an_earlier_one_of_its_kind(tmp_path):
    def check(*names):
        kinds = [outputs.PREDICTIONS, outputs.GALLERY]
        outputs.require_safe(
            [(tmp_path / name, kind) for name, kind in zip(names, kinds, strict=False)], tmp_path / "m"
        )

    contents = {"a.jpg": "photo", "notes.csv": "x,y", "empty": "", "old.csv": "path,task,cluster,confidence,unfamiliar"}
    for name, content in (contents | {"old.html": "<p>A dashed outline marks an image"}).items():
        (tmp_path / name).write_text(content)
    (tmp_path / "link.csv").symlink_to("a.jpg")
    os.mkfifo(tmp_path / "pipe")
    for names in (["new"], ["empty"], ["old.csv", "old.html"], ["m/found.csv"]):
        check(*names)
    for names in ("a.jpg", "notes.csv", "link.csv", "pipe", "m", "m/model.json", "m/.lock", "x x", "new old.csv"):
        with pytest.raises(BadInput):
            check(*names.split())
